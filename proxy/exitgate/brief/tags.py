"""What HTML says about its elements."""


def names(spaced: str) -> frozenset[str]:
    return frozenset(spaced.split())


VOID = names("area base br col embed hr img input link meta param source track wbr")
HEADINGS = names("h1 h2 h3 h4 h5 h6")
CELLS = names("td th")
CELL_ROLES = names("cell gridcell columnheader rowheader")
PREFORMATTED = names("pre listing xmp plaintext")
CODE = names("code kbd samp tt")
MEDIA = names("img picture video canvas svg iframe")
CONTAINERS = HEADINGS | names(
    "address article aside blockquote center dd details dialog div dl dt fieldset figcaption figure footer "
    "form header hgroup li main menu nav ol p pre search section summary table tbody td tfoot th thead tr ul"
)
BLOCKS = CONTAINERS | PREFORMATTED | names("html body caption dir hr legend")
# Source code, fallbacks, pictures and the values of controls: never prose on the page, whatever the style.
NOT_PROSE = names(
    "head title script style template noscript noembed noframes iframe object audio video canvas svg "
    "select datalist textarea meter progress rp annotation annotation-xml mphantom desc"
)
