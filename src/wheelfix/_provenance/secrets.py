"""Recognise keys, credentials and licence keys by a file's name and by its content: half of the rule in privacy.py.

Each function returns None, or a reason that completes "PATH is ...". Patterns are compiled on first use, and most
content patterns run only on a file that has their literal marker, so an ordinary licence text compiles few of them.
"""

import base64
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from wheelfix._provenance.wording import as_text, has_opaque_token, reads_as_a_licence, utf16_encoding

#: How much of a data file is searched. Keys and bundles of certificates are far smaller.
SEARCHED_BYTES = 2 << 20

_SECRET, _LICENCE_KEY = "a key or a secret", "a licence key"

_SECRET_FOLDERS = {"private", "secret", "secrets", "credentials", "creds", "passwords", "keys"}
_SECRET_FOLDERS |= {".git", ".ssh", ".gnupg", ".aws", ".docker", ".kube"}
_SECRET_FILES = {".netrc", ".pgpass", ".pypirc", ".npmrc", ".git-credentials", ".htpasswd", ".token"}
_SECRET_SUFFIXES = {"key", "p8", "pk8", "p12", "pfx", "jks", "keystore", "keytab", "kdbx", "gpg", "ppk", "env"}
#: These count anywhere in a name.
_SECRET_WORDS = (
    *("secret", "secrets", "credentials", "password", "passwords", "passwd", "htpasswd", "netrc", "pgpass"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "rsa_key", "dsa_key", "ecdsa_key", "ed25519_key"),
    *("apikey", "api_key", "private_key", "privkey", "authorized_keys", "keystore", "sasldb2"),
    *("api_token", "auth_token", "access_token", "refresh_token"),
)
#: These have everyday meanings too (stop_token.txt, drop-shadow.xml), so they count only as a plain file's whole stem.
_SECRET_STEMS = {"token", "shadow"}
_PLAIN_SUFFIXES = {"txt", "json", "toml", "yaml", "yml", "xml", "db"}
#: Qt and others keep internal interfaces in folders named `private`.
_INTERFACE_SUFFIXES = {"h", "hh", "hpp", "qml", "qmltypes"}
#: Such files are named after their subject: dialog-password.svg, Secret-1.typelib, caching_sha2_password.so.
_ASSET_SUFFIXES = {
    *_INTERFACE_SUFFIXES,
    *("so", "la", "typelib", "gir", "vapi", "ui", "css", "html", "mo", "qm", "xsd", "vim"),
    *("png", "svg", "svgz", "jpg", "jpeg", "gif", "ico", "xpm", "ttf", "otf", "woff", "woff2", "wav", "ogg", "oga"),
}
#: Either may hold a certificate or a key.
_ENCODING_SUFFIXES = {"pem", "der"}
_CERTIFICATE_SUFFIXES = {"crt", "cer", "csr", *_ENCODING_SUFFIXES}
_CONFIGURATION_FOLDERS = {"etc", "var", "certs", "ssl", "pki", "conf", "conf.d", "config"}
_CONFIGURATION_SUFFIXES = {"conf", "cnf", "cfg", "config", "ini", "rc", "properties"}
_LICENCE_WORDS = ("license", "licence")
_LICENCE_FOLDERS = {"licenses", "licences", "licensing"}
_LICENCE_KEY_NAME = r"\.lic(\.|$)|licen[sc]e[^.]*\.(dat|bin|key)$|licen[sc]e[-_]?key(\.txt)?$"
#: What backups, compression and version numbers add to a name.
_OUTER_SUFFIXES = r"(~|[.-](bak|old|orig|save)|\.(gz|bz2|xz|zst|\d+))+$"

#: Headers, comment signs, quotes or escapes may precede the base64. The first line alone is no key: libmagic has it.
_PEM = rb"BEGIN [A-Z0-9 ]*%b[A-Z ]*----[^\0]{0,400}?[A-Za-z0-9+/\\]{32}"
_PEM_IN_BASE64 = rb"LS0tLS1CRUdJTi[A-Za-z0-9+/\r\n]{100,1000}"
#: Private keys in DER: PKCS #8, PKCS #1, SEC 1, then PKCS #12 and encrypted PKCS #8.
_DER_KEY = (
    rb"(?s)0(\x82..|\x81.|.)(\x02\x01(\x000.\x06[\x03\x07\x09][*+]|\x00\x02[\x81\x82]|\x01\x04[ 0B])"
    rb"|(\x02\x01\x03)?0(\x82..|\x81.|.)\x06.\*\x86H\x86\xf7\r\x01(\x07\x01|\x05|\x0c))"
)
#: Each pattern stands under a literal that it cannot match without.
_SECRET_CONTENT = {
    b"PRIVATE KEY": _PEM % b"PRIVATE KEY",
    b"PuTTY-User-Key": rb"PuTTY-User-Key-File-\d: [\w-]+\r?\nEncryption",
    b"AGE-SECRET-KEY": rb"AGE-SECRET-KEY-1[0-9A-Z]{58}",
    b"aws_secret_access_key": rb"aws_secret_access_key *= *[\w+/]{40}",
    b"pypi-AgE": rb"pypi-AgE[\w-]{50}",
    # A JSON Web Key with its private part.
    b'"kty"': rb'"[dk]"\s*:\s*"[\w-]{6}',
    b"gh": rb"gh[pousr]_[A-Za-z0-9]{36}\b",
}
#: A literal value with a digit, which a translation ("password": "Passwort") or an expression is not.
_ASSIGNED = rb"""["']?[ \t]*[:=][ \t]*(?=\S{0,99}\d)(["'][^\s"'<{]{6,99}["']|[\w+/!@#^&*=-]{6,99}[ \t\r]*(\n|$))"""
#: For text in lower case.
_ASSIGNED_SECRETS = {word: word + _ASSIGNED for word in (b"password", b"secret", b"secret_key", b"api_key", b"apikey")}
#: The last four are the lines of FlexNet and RLM: a feature with its expiry date, and a licence server's address.
_LICENCE_KEY_CONTENT = {
    b"BEGIN ": _PEM % b"LICEN[SC]E",
    **{
        word: rb"\n%b\S+ \S+ (\S+ (permanent|\d+-\w{3}-\d+)|(.|\\\r?\n){0,2000}?\b(SIGN2?|sig)=)" % word[1:]
        for word in (b"\nFEATURE ", b"\nINCREMENT ", b"\nLICENSE ")
    },
    b"\nSERVER ": rb"\nSERVER \S+ \S+( \d+\r?\n|\r?\n(USE_SERVER|VENDOR|DAEMON))",
}
#: A field such as `Serial number: 4F2A-99C1`. It is common in data, so it counts only in a file named like a licence.
_KEY_VALUE = r"""[:=>]\s*["']?(?=[a-z+/_-]*\d)[\w+/-]{6}"""
_KEY_FIELD = (
    r"(\n\W{0,9}(\w*key|signature)|(licen[sc]e|product|activation|registration|api)[ _-]?(key|code|id)"
    r"""|(host|access|machine)[ _-]?id|serial([ _-]?(number|no))?|secret|password|token)["']?[ \t]*$"""
)
#: The end of a key such as ABCD-EFGH-JKLM, which needs no field: a sentence may introduce it. XXXX is a blank.
_KEY_GROUPS = r"-(?!XXXX)[A-Z0-9]{4,8}-[A-Z0-9]{4,8}\b"
_PASSWORD_IN_URL = r"://[^\s/:@]+:[^\s/@]+@"


class _Name(NamedTuple):
    """A relative path in lower case, taken apart. The file's name is without _OUTER_SUFFIXES."""

    folders: list[str]
    name: str
    stem: str
    suffixes: list[str]

    @classmethod
    def of(cls, relative: str) -> "_Name":
        *folders, name = relative.lower().split("/")
        name = re.sub(_OUTER_SUFFIXES, "", name)
        stem, *suffixes = name.replace("-", "_").split(".")
        return cls(folders, name, stem, suffixes)

    @property
    def is_asset(self) -> bool:
        return not _ASSET_SUFFIXES.isdisjoint(self.suffixes[-1:])

    @property
    def is_plain(self) -> bool:
        return _PLAIN_SUFFIXES.issuperset(self.suffixes)

    def has_word(self, *words: str) -> bool:
        joined = f"_{re.sub(r'[^a-z0-9]', '_', self.name)}_"
        return any(f"_{word}_" in joined for word in words)

    def stem_ends_in(self, *words: str) -> bool:
        return self.is_plain and self.stem.rpartition("_")[2] in words


def secret_by_name(relative: str) -> str | None:
    """Judge a file by its name and by those of the folders in this relative path."""
    file = _Name.of(relative)
    if re.search(_LICENCE_KEY_NAME, file.name):
        return _LICENCE_KEY
    if file.name in _SECRET_FILES or (file.stem in _SECRET_STEMS and file.is_plain):
        return _SECRET
    if not file.is_asset and (file.has_word(*_SECRET_WORDS) or _SECRET_SUFFIXES.intersection(file.suffixes)):
        return _SECRET
    harmless = {"private"} if _INTERFACE_SUFFIXES.intersection(file.suffixes[-1:]) else set()
    return "in a folder of secrets" if _SECRET_FOLDERS.intersection(file.folders) - harmless else None


def configuration_by_name(relative: str) -> str | None:
    """Recognise certificates and configuration. They are no secrets, but belong to one site."""
    file = _Name.of(relative)
    if _CERTIFICATE_SUFFIXES.intersection(file.suffixes):
        return "a key or a certificate"
    is_named_so = _CONFIGURATION_SUFFIXES.intersection(file.suffixes) or file.stem_ends_in("config", "settings")
    return "configuration or state" if is_named_so or _CONFIGURATION_FOLDERS.intersection(file.folders) else None


def secret_by_content(relative: str, content: bytes, *, is_licence: bool = False) -> str | None:
    """Judge a file by its content, and the more strictly the more its name suggests a key.

    `is_licence` is for a file that was found as a licence text, whose wording the caller judges.
    """
    file, content = _Name.of(relative), _decoded(content)
    if _has_a_secret(content):
        return _SECRET
    if _ENCODING_SUFFIXES.intersection(file.suffixes) and not _is_public_key_material(content):
        return _SECRET
    if file.stem_ends_in("token") and has_opaque_token(as_text(content) or ""):
        return _SECRET
    if _matches(_LICENCE_KEY_CONTENT, b"\n" + content):
        return _LICENCE_KEY
    # license_plates.xml has the word, but only these must be either a licence text or a key.
    is_text_or_key = not file.is_asset and (
        file.stem_ends_in(*_LICENCE_WORDS)
        or file.name.endswith((".license", ".licence"))
        or not _LICENCE_FOLDERS.isdisjoint(file.folders)
    )
    if (is_licence or is_text_or_key or file.has_word(*_LICENCE_WORDS)) and _has_a_key_field(as_text(content) or ""):
        return _LICENCE_KEY
    if is_text_or_key and not is_licence and not reads_as_a_licence(content):
        return _LICENCE_KEY
    # In a licence, the key fields have covered these.
    return _SECRET if not is_licence and b"\0" not in content and _matches(_ASSIGNED_SECRETS, content.lower()) else None


def private_by_content(relative: str, content: bytes) -> str | None:
    """Judge a data file that the user has not named. A certificate is no secret, but may be a private CA's."""
    content = _decoded(content)
    is_certificate = _matches({b"CERTIFICATE": _PEM % b"CERTIFICATE"}, content)
    return secret_by_content(relative, content) or ("a certificate" if is_certificate else None)


def _decoded(content: bytes) -> bytes:
    """Undo gzip and UTF-16, so that one set of patterns serves."""
    if content.startswith(b"\x1f\x8b"):
        # What only starts like gzip is searched as it is.
        with suppress(zlib.error):
            content = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(content, SEARCHED_BYTES)
    encoding = utf16_encoding(content)
    return content.decode(encoding, "replace").encode() if encoding else content


def _matches(patterns: Mapping[bytes, bytes], content: bytes) -> bool:
    return any(marker in content and re.search(pattern, content) for marker, pattern in patterns.items())


def _has_a_secret(content: bytes) -> bool:
    if content.startswith(b"0") and re.match(_DER_KEY, content):
        return True
    return any(_matches(_SECRET_CONTENT, form) for form in (content, *_pem_in_base64(content)))


def _pem_in_base64(content: bytes) -> Iterator[bytes]:
    """Yield the start of each PEM block that is encoded once more, as in Kubernetes' and CI systems' secrets."""
    if b"LS0tLS1CRUdJTi" in content:
        for match in re.findall(_PEM_IN_BASE64, content):
            digits = b"".join(match.split())
            yield base64.b64decode(digits[: len(digits) // 4 * 4])


def _has_a_key_field(text: str) -> bool:
    # Values are few and quick to find, so a field's name is looked for only in front of one.
    def before(pattern: str, text: str) -> Iterator[str]:
        return (text[max(value.start() - 60, 0) : value.start()] for value in re.finditer(pattern, text))

    return (
        any(re.search(_KEY_FIELD, start) for start in before(_KEY_VALUE, "\n" + text.lower()))
        or any(re.search(r"(?i)\b(key|serial|activation)\b", start) for start in before(_KEY_GROUPS, text))
        or bool(re.search(_PASSWORD_IN_URL, text))
    )


def _is_public_key_material(content: bytes) -> bool:
    is_der_certificate = re.match(rb"(?s)0\x82..0\x82", content)
    return bool(is_der_certificate or re.search(_PEM % b"(CERTIFICATE|PUBLIC KEY|PARAMETERS|CRL)", content))
