"""Dovecot and Mailpit, on loopback and in a temporary folder."""

import grp
import imaplib
import os
import pwd
import shutil
import ssl
import subprocess
from contextlib import ExitStack
from email import message_from_bytes, policy

import requests

from tests.peers.install import mailpit_program
from tests.support.deployment import new_folder
from tests.support.networks.mail_servers import ADDRESS, authority
from tests.support.ports import free_ports, is_listening
from tests.support.waiting import eventually

DOVECOT = shutil.which("dovecot") or shutil.which("dovecot", path="/usr/sbin")
PASSWORD = "mailbox-secret"
DOVECOT_SETTINGS = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = /dev/stderr
listen = 127.0.0.1
protocols = imap
ssl = required
ssl_cert = <{folder}/server.pem
ssl_key = <{folder}/server.pem
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
first_valid_uid = 1
mail_location = maildir:{folder}/home/Maildir
passdb {{
  driver = passwd-file
  args = scheme=PLAIN {folder}/passwords
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/home
}}
service anvil {{
  chroot =
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap}
  }}
  inet_listener imaps {{
    port = {imaps}
  }}
}}
"""


class MailServers(ExitStack):
    def __enter__(self):
        self.folder, self._processes = new_folder(), {}
        self.callback(shutil.rmtree, self.folder)
        self.folder.chmod(0o755)
        self.imap, self.imaps, self.smtp, self._http = free_ports(4)
        user = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
        (self.folder / "home").mkdir()
        os.chown(self.folder / "home", user.pw_uid, user.pw_gid)
        certificate = authority().issue_cert("127.0.0.1")
        certificate.private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")
        (self.folder / "passwords").write_text(f"{ADDRESS}:{PASSWORD}\n")
        names = {"user": user.pw_name, "group": grp.getgrgid(user.pw_gid).gr_name}
        (self.folder / "dovecot.conf").write_text(DOVECOT_SETTINGS.format(**vars(self), **names))
        return self

    def start_dovecot(self):
        self._start("dovecot", self.imaps, [DOVECOT, "-F", "-c", self.folder / "dovecot.conf"])

    def start_mailpit(self):
        command = [mailpit_program(), "--disable-version-check", "--smtp-disable-rdns"]
        command += ["--smtp", f"127.0.0.1:{self.smtp}", "--listen", f"127.0.0.1:{self._http}"]
        command += ["--smtp-tls-cert", "server.pem", "--smtp-tls-key", "server.pem"]
        command += ["--smtp-require-starttls", "--smtp-auth-file", "passwords"]
        self._start("mailpit", self.smtp, [*command, "--database", "mailpit.db"])

    def stop(self, name):
        self._processes[name].terminate()
        self._processes[name].wait(30)

    def append(self, mail):
        """Store a mail, and return the folder's `UIDVALIDITY`."""
        context = ssl.create_default_context(cadata=authority().cert_pem.bytes().decode())
        with imaplib.IMAP4_SSL("127.0.0.1", self.imaps, ssl_context=context) as client:
            client.login(ADDRESS, PASSWORD)
            assert client.append("INBOX", None, None, mail.as_bytes())[0] == "OK"
            return client.status("INBOX", "(UIDVALIDITY)")[1]

    def lose_index(self):
        """Delete what Dovecot knows of the folder, so that it numbers the mail again."""
        for path in (self.folder / "home" / "Maildir").glob("dovecot*"):
            if not path.name.startswith("dovecot-uidvalidity"):
                path.unlink()

    def replies(self):
        with requests.Session() as http:
            http.trust_env, api = False, f"http://127.0.0.1:{self._http}/api/v1"
            ids = [each["ID"] for each in http.get(f"{api}/messages").json()["messages"]]
            raw = [http.get(f"{api}/message/{each}/raw").content for each in reversed(ids)]
        return [message_from_bytes(each, policy=policy.default) for each in raw]

    def _start(self, name, port, command):
        process = self._processes[name] = subprocess.Popen(command, cwd=self.folder)
        self.callback(self.stop, name)
        eventually(lambda: is_listening(port) or process.poll() is not None)
        assert process.poll() is None
