"""The words of synthetic items. No name or frame belongs to two splits."""

from typing import NamedTuple

from ropewalk.contracts.settings import Split


class Frame(NamedTuple):
    statement: str
    question: str
    """A space and the key follow it."""


class Wording(NamedTuple):
    names: tuple[str, ...]
    frames: tuple[Frame, ...]


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


WORDING: dict[Split, Wording] = {
    "train": Wording(
        _names(
            "secret number, access code, magic value, ticket number, vault combination, serial number, "
            "lucky number, door code, order number, login token, account number, hidden value, "
            "locker code, flight number, checksum, postcode, invoice total, room number, winning score, "
            "PIN, answer, signal, cipher, tag, seal, call sign, gate word, safe word, watchword, "
            "badge ID, master switch, entry stamp"
        ),
        (
            Frame("Note that the {name} is {key}.", "As noted earlier, the {name} is"),
            Frame("# The {name} is {key}. Keep it safe.", "# Recall the {name}. The {name} is"),
            Frame("Today's {name}: {key}.", "Today's {name}:"),
            Frame("Her {name} was {key}, she said.", "What had she said? Her {name} was"),
            Frame("Our {name} is {key}. Yes, {key}.", "Tell me our {name}. Our {name} is"),
            Frame("We set the {name} to {key}.", "Which value did we choose? We set the {name} to"),
            Frame("Important: the {name} equals {key}.", "Question: what is the {name}? Answer: it equals"),
            Frame("The new {name} is {key}. Write down {key}.", "Do you know the {name}? The new {name} is"),
            Frame("{key} is my {name}.", "And what was my {name}? It was"),
            Frame("His {name} is {key}, and {key} is all he needs.", "What is his {name}? His {name} is"),
        ),
    ),
    "search": Wording(
        _names(
            "parcel label, engine mark, harbour dial, garden tally, library shelf, radio channel, "
            "winter count, castle index"
        ),
        (
            Frame("For the record, the {name} reads {key}.", "Check the record. The {name} reads"),
            Frame("This {name} is {key}. Hold on to it.", "Give this {name} again. This {name} is"),
        ),
    ),
    "dev": Wording(
        _names(
            "unlock phrase, release digit, guard figure, transit permit, tower beacon, bridge toll, "
            "market quota, island marker"
        ),
        (
            Frame("The {name} is {key}. Learn it well: {key}.", "Which is the {name}? The {name} is"),
            Frame("Bear in mind: your {name} is {key}.", "Now state your {name}. Your {name} is"),
            Frame("One {name} matters, and that {name} is {key}.", "Which one matters? That {name} is"),
        ),
    ),
    "test": Wording(
        _names("pass key, passkey, key phrase, spare key, pass mark, key chain, day pass, boarding pass"),
        (
            Frame(
                "The {name} is {key}. Do not forget that {key} is the {name}.",
                "So, the {name}? The {name} is",
            ),
            Frame("Memorise this: their {name} is {key}.", "Repeat their {name}. Their {name} is"),
            Frame(
                "There is a {name} here, and the {name} is {key}.", "Can you name the {name}? The {name} is"
            ),
        ),
    ),
}
