"""Tell a licence text from the other files that are named like one, such as keys, invoices and customer lists."""

import codecs
import re

#: A grant, a disclaimer, a copyright notice or the name of a licence. The word "license" alone is in every key file.
_LEGAL_WORDING = (
    r"copyright(ed)?:? ?(\(c\)|©|&copy;|by\b|\d{4})|(\(c\)|©|&copy;) ?\d{4}",
    r"copyright [^.]{0,80}\b(authors|contributors|inc|ltd|llc|gmbh|corp)",
    r"all rights reserved|public[ -]domain|spdx-license-identifier|copyright-format/|common-licenses/",
    r"permission (is (hereby )?granted|to (use|copy))|hereby grants?|redistribution and use|(re)?distribute (it|this)",
    r"without (any )?warrant|no warrant|warranties of|provided [\W_]{0,2}as.is|freely (re)?distribut",
    r"(licen[sc]ed|released|distributed|available|provided) under|under the terms of|licen[sc]e (agreement|terms)",
    r"\b(public|apache|mit|bsd|isc|zlib|software|artistic) licen[sc]e|creative commons|includes software developed",
    r"third.party (software|notices|licen[sc]es)|free software|open.source (software|library|licen[sc]e)",
    r"lizenz(vertrag|vereinbarung|bedingungen)|(contrat|accord) de licence|(contrato|acuerdo) de licencia",
    r"лицензионн\w+ (соглашени|договор)|许可协议|许可证|版权所有|使用許諾|著作権",
)


def as_text(content: bytes) -> str | None:
    """Decode a text file well enough to search it. Return None for PDF, office documents and other binary files."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    # Some texts end with the NUL of the C string that they were.
    if content.startswith(b"%PDF") or b"\0" in content.rstrip(b"\0\r\n"):
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("latin-1")


def reads_as_a_licence(content: bytes) -> bool:
    """Tell whether a file is text with the wording of a licence or a copyright notice."""
    # Markup, comment signs and line breaks may stand between the words of a phrase.
    words = re.sub(r"(?:<[^<>]{0,200}>|&nbsp;|[\s*#])+", " ", (as_text(content) or "").lower())
    return any(re.search(wording, words) for wording in _LEGAL_WORDING)
