"""Says in words why a brief input has no text, or not the text that was asked for."""

from exitgate.brief.model import BriefInput

_BY_CODE = {
    "QUARANTINED": "The page holds text that addresses a model, and is withheld.",
    "UNSUPPORTED_TYPE": "This type of content has no text that can be read.",
    "UNSUPPORTED_ENCODING": "The response is compressed in an unknown way.",
    "UNSUPPORTED_PDF": "The PDF is encrypted, or the `pdf` extra is not installed.",
    "BAD_ENCODING": "The response's compression is damaged.",
    "MALFORMED_CONTENT": "The content is damaged.",
    "CONTENT_TOO_LARGE": "The content is too large.",
    "TOO_DEEP": "The page is nested too deeply.",
    "TOO_COMPLEX": "The page is too complex.",
}
_BY_FINDING = {
    "MOVED": "The page has moved to its last link.",
    "NO_MATCH": "The page does not hold the text to find.",
    "OFFSET_PAST_END": "The page ends before this offset.",
    "FRAGMENT_NOT_FOUND": "The page's text has no such fragment, so it is given from its start.",
    "HTTP_ERROR": "The site answered with an error, and this is what it said.",
}


def reason(brief: BriefInput) -> str | None:
    if brief.outcome != "kept":
        return brief.reason or _BY_CODE.get(brief.code or "", "The page could not be converted.")
    codes = {finding.code for finding in brief.findings}
    if known := next((text for code, text in _BY_FINDING.items() if code in codes), None):
        return known
    if "NO_TEXT" not in codes:
        return None
    if brief.render_required:
        return "The page has no text until its scripts run."
    if brief.content_type == "application/pdf":
        return "The PDF has no text that can be seen. It may be a scan."
    return (
        "All of the page's text is hidden from readers."
        if "HIDDEN_TEXT" in codes
        else "The page has no text."
    )
