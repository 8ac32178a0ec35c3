"""A strict stand-in for an OpenID provider. tests/peers/test_openid.py uses a real one."""

import hashlib
import json
import secrets
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

CLIENT_ID, CLIENT_SECRET = "manyroom", "client-secret"


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


class OpenIdServer(HTTPServer):
    def __init__(self, redirect_uri):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer, self.redirect_uri = f"http://127.0.0.1:{self.server_port}", redirect_uri
        self.key, self.codes, self.profiles = new_key(), {}, {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def authorize(self, url, sub, id_token=None, key=None, **profile):
        """Sign a person in, and return the URL to which their browser goes back."""
        assert url.startswith(f"{self.issuer}/authorize?")
        query = dict(parse_qsl(urlsplit(url).query))
        assert (query["client_id"], query["redirect_uri"]) == (CLIENT_ID, self.redirect_uri)
        assert (query["response_type"], query["code_challenge_method"]) == ("code", "S256")
        assert {"openid", "email"} <= set(query["scope"].split())
        code, now = secrets.token_hex(), int(time.time())
        claims = {"iss": self.issuer, "aud": CLIENT_ID, "sub": sub, "nonce": query["nonce"]}
        claims |= {"iat": now + 5, "exp": now + 300, **(id_token or {})}  # Its clock is ahead.
        signed = jwt.encode(claims, key or self.key, "ES256", {"kid": "one"})
        self.codes[code] = query["code_challenge"], signed, {"sub": sub, **profile}
        return f"{self.redirect_uri}?{urlencode({'code': code, 'state': query['state']})}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        key = jwt.algorithms.ECAlgorithm.to_jwk(self.server.key.public_key(), as_dict=True)
        pages = {
            "/.well-known/openid-configuration": {
                "issuer": issuer,
                "authorization_endpoint": f"{issuer}/authorize",
                "token_endpoint": f"{issuer}/token",
                "userinfo_endpoint": f"{issuer}/userinfo",
                "jwks_uri": f"{issuer}/keys",
            },
            "/keys": {"keys": [{**key, "kid": "one", "alg": "ES256"}]},
            "/userinfo": self.server.profiles.get(self.headers["Authorization"]),
        }
        self._answer(pages.get(self.path))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        challenge, signed, profile = self.server.codes.pop(form["code"])
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        login = b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        is_valid = (
            (self.path, form["grant_type"]) == ("/token", "authorization_code")
            and form["redirect_uri"] == self.server.redirect_uri
            and self.headers["Authorization"] == f"Basic {login}"
            and urlsafe_b64encode(digest).decode().rstrip("=") == challenge
        )
        token = secrets.token_hex()
        self.server.profiles[f"Bearer {token}"] = profile
        self._answer(is_valid and {"access_token": token, "id_token": signed})

    def _answer(self, body):
        self.send_response(200 if body else 400)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body or {"error": "invalid_request"}).encode())

    def log_message(self, *_):
        pass
