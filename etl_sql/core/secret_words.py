"""What the words of a name say about whether its value is a secret."""

import re
from enum import Enum
from functools import lru_cache


class Hint(Enum):
    NONE = "none"
    DOUBTFUL = "doubtful"  # as in `stripe_key`, which is named just as `customer_key` is
    SURE = "sure"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ANYWHERE = _words("password passwd passphrase secret secrets token credential credentials authorization")
_AT_THE_END = _words("auth bearer cookie creds jwt pass passcode pat pem pw pwd sig signature")
_DOUBTFUL_AT_THE_END = _words("key keys salt session sessionid")
_BEFORE_A_SECRET_KEY = _words(
    "access account api app auth client encryption license master private signing subscription"
)
# These come before `key` or `token` in the names of columns and of places in a list.
_BEFORE_NO_SECRET = _words(
    "business cache continuation cursor dedup delta foreign group idempotency join lookup merge natural next order "
    "page pagination partition primary public resume row skip sort start surrogate sync unique"
)
# A name that ends in one of these says something about a secret, as `token_count` does, and does not hold one.
_ABOUT_A_SECRET = _words(
    "address at col column columns count date days dir enabled endpoint expiry field file format header hours id ids "
    "len length lifetime limit max method min minutes mode model name param path pattern policy prefix price regex "
    "region required schema scope seconds size symbol table timeout ttl type uri url user username version"
)
# These say which of several secrets it is, or how it is written.
_VARIANTS = _words("b64 base64 dev hex json live new old prod production staging test value")


@lru_cache(maxsize=4096)
def hint_in(name: str) -> Hint:
    words = _split(name)
    while len(words) > 1 and words[-1] in _VARIANTS:
        words.pop()
    if not words or words[-1] in _ABOUT_A_SECRET:
        return Hint.NONE
    for before, word in zip(["", *words], words, strict=False):
        if word in _ANYWHERE and not (word == "token" and before in _BEFORE_NO_SECRET):
            return Hint.SURE
        if word in ("key", "keys") and before in _BEFORE_A_SECRET_KEY:
            return Hint.SURE
    if words[-1] in _AT_THE_END:
        return Hint.SURE
    if words[-1] in _DOUBTFUL_AT_THE_END and _BEFORE_NO_SECRET.isdisjoint(words[-2:]):
        return Hint.DOUBTFUL
    return Hint.NONE


def _split(name: str) -> list[str]:
    """Returns a name's words in lower case. The likes of PGPASSWORD and apikey are two words each."""
    words: list[str] = []
    for word in map(str.lower, re.findall(r"(?i:b(?:ase)?64)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)):
        if word.endswith("key") and word.removesuffix("key") in _BEFORE_A_SECRET_KEY | {"secret"}:
            ending = "key"
        else:
            ending = next(filter(word.endswith, ("password", "passwd", "secret", "token")), "")
        words += filter(None, [word.removesuffix(ending), ending])
    return words
