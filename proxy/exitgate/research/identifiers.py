"""Numbers that name something public, such as an advisory, a standard, a status or a release."""

import re

ADVISORIES = "cve|cwe|capec|rustsec|pysec|go|rhsa|dsa|dla|usn"
_STANDARDS = "rfc|bcp|pep|jep|jsr|kep|bip|eip|erc|iso|iec|ieee|ecma|fips|sp|nist|asvs|cwe|cve"
_SOFTWARE = """
    alpine android angular astro centos chrome chromium clang cuda debian deno django dotnet drupal
    elasticsearch electron eslint express fedora firefox freebsd gcc gradle grafana ios ipados iphone java
    jdk jest junit kafka kotlin laravel llvm macos mariadb maven mongodb mysql next.js nextjs node node.js
    nodejs npm numpy nuxt openjdk openssl oracle pandas perl pg php pip pnpm postgres postgresql pydantic
    pytest python qt rails react redis rhel ruby safari scala spark sqlite svelte swift symfony tailwind
    tomcat typescript ubuntu unity valkey vite vue webpack windows xcode yarn
"""

_ALONE = re.compile(
    rf"(?:{ADVISORIES})-\d{{1,5}}(?:[-:]\d{{1,7}})?|ghsa(?:-\w{{4}}){{3}}"
    rf"|(?:{_STANDARDS})-?\d{{1,5}}(?:[-:.]\d{{1,4}})*"
    r"|(?:ora|pls)-\d{5}|(?:ts|cs|c|e|sc|lnk)\d{4}|kb\d{6,7}|0x8[0-9a-f]{7}"
    r"|http/\d(?:\.\d)?|x86[_-]64|802\.\d+[a-z]*",
    re.IGNORECASE | re.ASCII,
)
_AFTER_A_NAME = re.compile(
    rf"\b(?:(?:{_STANDARDS}) \d{{1,5}}(?:[-:.]\d{{1,4}})*"
    r"|(?:https?|status(?: code)?|error(?: code)?|response(?: code)?) [1-5]\d\d"
    r"|(?:port|errno|signal|exit (?:code|status)) \d{1,5}"
    rf"|(?:{'|'.join(map(re.escape, _SOFTWARE.split()))}) \d\d?"
    r"|(?:chrome|chromium|firefox) 1\d\d)$",
    re.IGNORECASE | re.ASCII,
)


def is_public_number(before: str, word: str) -> bool:
    """Whether `word` is such a number, by its own shape or by the name that ends the text `before` it."""
    return bool(_ALONE.fullmatch(word) or _AFTER_A_NAME.search(" ".join([*before.split()[-2:], word])))
