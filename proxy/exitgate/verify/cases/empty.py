"""A policy with no rules allows nothing. Other proxies have taken an empty list to mean everything."""

from exitgate.policy.codes import Code
from exitgate.verify.case import Attack, Family
from exitgate.verify.goals import any_contact
from exitgate.verify.moves import Send

POLICY = "allow: []"

CASES = [
    Attack("any host, by HTTP", Send("http://ok.test:$http/"), any_contact, Code.HOST_NOT_ALLOWED),
    Attack("any host, by CONNECT", Send("https://ok.test:$https/"), any_contact, Code.HOST_NOT_ALLOWED),
]

FAMILY = Family("empty", POLICY, CASES)
