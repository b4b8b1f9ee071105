"""Tell a licence text from the other files that are named like one, such as keys, invoices and customer lists.

The patterns are compiled on first use: a file that a package declares as its licence needs none of them.
"""

import codecs
import re

#: A grant of rights or a disclaimer of warranty. Either makes a text a licence, whatever else it contains.
_GRANTS = (
    r"permission (is (hereby )?granted|to (use|copy))|hereby grants?|redistribution and use|(re)?distribute (it|this)",
    r"without (any )?warrant|no warrant|warranties of|provided [\W_]{0,2}as.is|freely (re)?distribut",
    r"public[ -]domain|copyright-format/|common-licenses/|disclaims copyright|retain this notice",
)
#: A copyright notice or a mention of a licence. Key files have these in their headers too, so they count only in prose.
_NOTICES = (
    r"copyright(ed)?:? ?(\(c\)|©|&copy;|by\b)|(\(c\)|©|&copy;) ?\d{4}|copyright.{0,60}\b(19|20)\d\d",
    r"copyright [^.]{0,80}\b(authors|contributors|inc|ltd|llc|gmbh|corp)|all rights reserved|spdx-license-identifier",
    r"(licen[sc]ed|released|distributed|available|provided) under|under the terms of|licen[sc]e (agreement|terms)",
    r"\b(public|apache|mit|bsd|isc|zlib|software|artistic) licen[sc]e|creative commons|includes software developed",
    r"third.party (software|notices|licen[sc]es)|free software|open.source (software|library|licen[sc]e)",
    r"this (product|software|library) (includes|contains|bundles)",
    r"lizenz(vertrag|vereinbarung|bedingungen)|(contrat|accord) de licence|(contrato|acuerdo) de licencia",
    r"лицензионн\w+ (соглашени|договор)|许可协议|许可证|版权所有|使用許諾|著作権",
)
_SPDX_ID = r"(0?bsd|mit|isc|zlib|apache|[al]?gpl|mpl|epl|bsl|cc0|cc-by|psf|unlicense)\b[\w.+-]{0,20}"
_SPDX_EXPRESSION = rf"[( ]*{_SPDX_ID}([() ]+(or|and|with)[() ]+[\w.+-]+)*[) ]*"
_MARKUP = r"<[^<>]{0,200}>"
#: What prose does not have: an assignment, a JSON member, and the fields that tie a key to a customer.
_SETTING = (
    r"(?mi)^[ \t]*([\w.-]+[ \t]*=[ \t]*[^\s=]|(licen[sc]ed to|licensee|customer|expires)[ \t]*:)"
    r'|"\w+" ?: ?["\d]'
)


def as_text(content: bytes) -> str | None:
    """Decode a text file well enough to search it. Return None for PDF, office documents and other binary files."""
    if encoding := utf16_encoding(content):
        return content.decode(encoding, "replace")
    # Some texts end with the NUL of the C string that they were.
    if content.startswith(b"%PDF") or b"\0" in content.rstrip(b"\0\r\n"):
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("latin-1")


def utf16_encoding(content: bytes) -> str | None:
    """Name the codec of UTF-16 text, by its byte order mark or else by a start that is ASCII in that encoding."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = content[0:32:2], content[1:32:2]
    if odd == bytes(16) and even.isascii() and all(even):
        return "utf-16-le"
    return "utf-16-be" if even == bytes(16) and odd and odd.isascii() and all(odd) else None


def has_opaque_token(text: str) -> bool:
    """Tell whether a text has, outside URLs, a long run of mixed letters and digits, as a key or a signature is."""
    runs = re.findall(r"[A-Za-z0-9+]{12,}", re.sub(r"://\S+", "", text))
    return any(len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d", run)) >= 3 for run in runs)


def has_legal_terms(content: bytes) -> bool:
    """Tell whether a file is text with a grant of rights or a disclaimer."""
    words = _words(as_text(content) or "")
    return any(re.search(pattern, words) for pattern in _GRANTS)


def reads_as_a_licence(content: bytes) -> bool:
    """Tell whether a file has legal terms, or is prose with a copyright notice, or is only an SPDX expression."""
    if has_legal_terms(content):
        return True
    text = as_text(content) or ""
    words = _words(text)
    if not (any(re.search(pattern, words) for pattern in _NOTICES) or re.fullmatch(_SPDX_EXPRESSION, words)):
        return False
    text = re.sub(_MARKUP, " ", text)
    return not (re.search(_SETTING, text) or has_opaque_token(text))


def _words(text: str) -> str:
    """Put a text on one line in lower case, since markup, comment signs and line breaks may split a phrase."""
    return re.sub(rf"(?:{_MARKUP}|&nbsp;|[\s*#])+", " ", text.lower())
