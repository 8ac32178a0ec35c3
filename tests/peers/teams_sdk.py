"""Print the Bot Framework SDK's verdicts on tokens, and its copies of activities, as JSON."""

import asyncio
import json
import sys

from botbuilder.schema import Activity
from botframework.connector.auth import ChannelValidation, SimpleCredentialProvider


def is_accepted(token):
    check = ChannelValidation.authenticate_channel_token_with_service_url(
        f"Bearer {token}", credentials, given["service_url"], "msteams"
    )
    try:
        asyncio.run(check)
    except Exception:  # noqa: BLE001 The SDK refuses some tokens with a bare `Exception`.
        return False
    return True


def copy_of(activity):
    """A field that the SDK does not know is missing from the copy."""
    model = Activity.deserialize(activity)
    assert not model.validate()
    return model.serialize()


given = json.load(sys.stdin)
credentials = SimpleCredentialProvider(given["app_id"], "")
ChannelValidation.open_id_metadata_endpoint = given["openid_url"]
verdicts = {name: is_accepted(token) for name, token in given["tokens"].items()}
json.dump({"verdicts": verdicts, "copies": list(map(copy_of, given["activities"]))}, sys.stdout)
