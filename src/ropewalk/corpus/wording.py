"""The words of synthetic items. No name or frame belongs to two splits."""

from itertools import product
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


# Any statement goes with any question. With matched pairs alone, a small model learns to complete a
# repeated phrase, and fails when the question is worded differently.
_TRAINING_STATEMENTS = (
    "Note that the {name} is {key}.",
    "# The {name} is {key}. Keep it safe.",
    "Today's {name}: {key}.",
    "Her {name} was {key}, she said.",
    "Our {name} is {key}. Yes, {key}.",
    "We set the {name} to {key}.",
    "Important: the {name} equals {key}.",
    "The new {name} is {key}. Write down {key}.",
    "{key} is my {name}.",
    "His {name} is {key}, and {key} is all he needs.",
    "The {name} is easy to lose, so I wrote down {key}.",
    "A clerk chose {key} as the {name}.",
    "If anyone asks for the {name}, answer {key}.",
    "The old {name} is gone. From now on it is {key}.",
    "On Monday a {name} arrived, marked {key}.",
    "Use {key} whenever a {name} is required.",
)
_TRAINING_QUESTIONS = (
    "As noted earlier, the {name} is",
    "# Recall the {name}. The {name} is",
    "Today's {name}:",
    "What had she said? Her {name} was",
    "Tell me our {name}. Our {name} is",
    "Which value did we choose? We set the {name} to",
    "Question: what is the {name}? Answer:",
    "Do you know the {name}? The new {name} is",
    "And what was my {name}? It was",
    "What is his {name}? His {name} is",
    "Look up the {name} above. Its value is",
    "I need a {name}, and the right one is",
)

WORDING: dict[Split, Wording] = {
    "train": Wording(
        _names(
            "secret number, access code, magic value, ticket number, vault combination, serial number, "
            "lucky number, door code, order number, login token, account number, hidden value, "
            "locker code, flight number, checksum, postcode, invoice total, room number, winning score, "
            "PIN, answer, signal, cipher, tag, seal, call sign, gate word, safe word, watchword, "
            "badge ID, master switch, entry stamp"
        ),
        tuple(Frame(*pair) for pair in product(_TRAINING_STATEMENTS, _TRAINING_QUESTIONS)),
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
            Frame(
                "Please retain the following. A {name} was issued, and it is {key}.",
                "Kindly supply the {name}. It is",
            ),
            Frame("Attention, reader! Every {name} we use is {key}.", "Speak up: every {name} we use is"),
            Frame("Some say the {name} is secret, but it is {key}.", "Well then, what is it? The {name} is"),
            Frame("Last night the {name} became {key}.", "After last night, the {name} is"),
            Frame(
                "Store it away: Anna's {name} is {key}.", "Could you recall Anna's {name}? Anna's {name} is"
            ),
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
