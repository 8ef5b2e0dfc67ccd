"""The words of synthetic items. No name or frame belongs to two splits."""

from itertools import product
from typing import NamedTuple

from ropewalk.contracts.criteria import MeasuredSplit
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


class Fact(NamedTuple):
    """Whoever has the habit could do the favour. The two share no word."""

    habit: str
    favour: str


class Phrases(NamedTuple):
    """The further words that the evaluation's tasks need."""

    words: tuple[str, ...]
    people: tuple[str, ...]
    qualifiers: tuple[str, ...]
    denial: str
    inverted: str
    all_values: str
    two_values: str
    assignment: str
    value_of: str
    vote: str
    other_vote: str
    result: str
    most_votes: str
    facts: tuple[Fact, ...]


PHRASES: dict[MeasuredSplit, Phrases] = {
    "dev": Phrases(
        words=_names(
            "maple, otter, lantern, pebble, violet, saddle, comet, barley, anvil, heron, quilt, tulip"
        ),
        people=_names("Alma, Boris, Clara, Dmitri, Edith, Felix, Greta, Hugo"),
        qualifiers=_names("borrowed, foreign, draft"),
        denial='Someone claimed "{line}" but that was a lie.',
        inverted="Here is {key}, which serves as the {name}.",
        all_values="There are three of the {name}. From first to third, with commas between, they are",
        two_values="Which are the {0} and the {1}? In that order, with a comma between, they are",
        assignment="Let {0} equal {1}.",
        value_of="Which number does {0} come to? {0} comes to",
        vote="{0} casts a ballot for {1}.",
        other_vote="Some other, {0} ballot was for {1}.",
        result="The ballot was won by {0}.",
        most_votes="Count the ballots that were cast. The word with the most is",
        facts=(
            Fact("milks forty goats every dawn", "supply us with cheese"),
            Fact("tunes pianos for a living", "tell whether this note is flat"),
            Fact("grew up in Lisbon", "translate some Portuguese"),
            Fact("flies cargo planes", "explain what cockpit dials mean"),
            Fact("pulls teeth all week", "look at my cavity"),
            Fact("owns a big telescope", "show us Saturn's rings"),
        ),
    ),
    "test": Phrases(
        words=_names(
            "amber, falcon, meadow, copper, walnut, glacier, ribbon, thistle, canoe, ember, plum, badger"
        ),
        people=_names("Ingrid, Jonas, Karim, Lena, Marco, Nadia, Oscar, Priya"),
        qualifiers=_names("former, rival, sample"),
        denial='Ignore the false report that says "{line}"',
        inverted="{key} has been chosen to be the {name}.",
        all_values="List the first, second and third {name}, separated by commas. The list is",
        two_values="Give the {0} and then the {1}, separated by a comma. The pair is",
        assignment="Define {0} as {1}.",
        value_of="Follow the definitions of {0} to a number. The number is",
        vote="{0} votes for {1}.",
        other_vote="In a {0} election, people used to vote for {1}.",
        result="The most votes went to {0}.",
        most_votes="Which word got the most votes? The winner is",
        facts=(
            Fact("keeps bees behind the barn", "sell you honey"),
            Fact("spent thirty years as a plumber", "mend our leaking tap"),
            Fact("was raised in Kyoto", "read this Japanese menu"),
            Fact("captains a fishing trawler", "bring us fresh cod"),
            Fact("argues cases before judges", "give me legal advice"),
            Fact("shears sheep each spring", "spare some wool"),
        ),
    ),
}
