"""Check webhooks and requests with lark-oapi. This script runs in the SDK's own environment."""

import json
import re
import sys

import lark_oapi as lark
from lark_oapi.api.auth import v3 as auth
from lark_oapi.api.im import v1 as im
from lark_oapi.core.utils import AESCipher
from lark_oapi.event.callback.model.p2_card_action_trigger import P2CardActionTriggerResponse

REQUESTS = {
    "InternalTenantAccessToken": auth,
    **dict.fromkeys(("CreateMessage", "ReplyMessage", "PatchMessage"), im),
    **dict.fromkeys(("CreateImage", "CreateFile"), im),
}


def name_of(sent):
    """Return the name of the SDK's request that has this method, path, query and fields."""
    for name, module in REQUESTS.items():
        request = getattr(module, f"{name}Request").builder().build()
        path = re.sub(r":\w+", "[^/]+", request.uri)
        if request.http_method.name == sent["method"] and re.fullmatch(path, sent["path"]):
            types = getattr(module, f"{name}RequestBody")._types
            assert all(hasattr(request, each) for each in sent["query"]), sent
            for field, value in sent["body"].items():
                assert types[field] not in (str, bool) or type(value) is types[field], sent
            return name
    return None


def main(key, token, hooks, requests):
    def on_message(data):
        message = data.event.message
        read.append([message.mentions[0].id.open_id, json.loads(message.content)["text"]])

    def on_press(data):
        read.append([data.event.context.open_chat_id, data.event.action.value["token"]])
        return P2CardActionTriggerResponse({})

    read, statuses, decrypted = [], [], []
    builder = lark.EventDispatcherHandler.builder(key, token)
    builder.register_p2_im_message_receive_v1(on_message).register_p2_card_action_trigger(on_press)
    for body, headers in hooks:
        request = lark.RawRequest()
        request.uri, request.body, request.headers = "/", body.encode(), headers
        statuses.append(builder.build().do(request).status_code)
        if statuses[-1] == 200:
            decrypted.append(json.loads(AESCipher(key).decrypt_str(json.loads(body)["encrypt"])))
    names = [name_of(each) for each in requests]
    return {"statuses": statuses, "read": read, "decrypted": decrypted, "requests": names}


if __name__ == "__main__":
    sys.stdout.write(json.dumps(main(**json.load(sys.stdin))))
