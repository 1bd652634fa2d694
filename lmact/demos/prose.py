"""Endless prose about nothing that a task holds, to pad a prompt with.

A small grammar writes it, so it needs no data. It has no digit, direction, colour or shape. Its
words are part of every padded run's prompts: changing one would change stored results.
"""

import random
import re
from collections.abc import Collection, Iterator

_PHRASES = {
    "person": "baker|weaver|ferryman|archivist|beekeeper|cooper|tailor|surveyor|innkeeper|potter"
    "|schoolteacher|glazier|miller|bookbinder|shepherd|auctioneer|midwife|printer|brewer|cobbler"
    "|gardener|violinist|pharmacist|stonemason|translator|fishmonger|clockmaker|magistrate"
    "|postmistress|thatcher|upholsterer|engraver",
    "trait": "patient|retired|cheerful|frugal|talkative|elderly|careful|stubborn|modest|young"
    "|forgetful|generous|shy|well-travelled|solemn|tireless|curious|widowed|punctual|hospitable"
    "|soft-spoken|ambitious|sceptical|good-natured",
    "place": "harbour|orchard|cannery|parish|vineyard|market town|estuary|tannery|almshouse"
    "|foundry|spa|dairy|quarry|seminary|fishing village|county fair|boatyard|sawmill|observatory"
    "|guildhall|salt marsh|paper mill|coaching inn|river valley|botanical garden|wool exchange",
    "goods": "linen|barley|cider|parchment|honey|timber|pottery|lace|cheese|marmalade|candle wax"
    "|sailcloth|mustard|tobacco|vinegar|porcelain|leather|saffron|charcoal|soap|flax|tea|slate"
    "|gingerbread|varnish|wallpaper|butter|ink|rope|cinnamon",
    "work": "almanac|memoir|sermon|ledger|ballad|petition|cookery book|lecture|diary|pamphlet"
    "|catalogue|biography|obituary|treatise|libretto|inventory|chronicle|testimonial",
    "topic": "the price of bread|the weather|the new railway|bell ringing|the care of horses"
    "|old wedding customs|the herring trade|drainage|the history of spelling|migrating swallows"
    "|the postal service|choral music|the cost of candles|apprenticeships|tides|inheritance"
    "|the grafting of pear trees|street lighting|regional dialects|the repair of chimneys",
    "time": "that spring|in early autumn|after the harvest|during the long frost|before the flood"
    "|on market days|in later years|towards evening|throughout the summer|soon after the wedding"
    "|in the year of the comet|by midwinter|on most mornings|during the drought|at the festival"
    "|a generation earlier|once the roads had dried|in the rainy season",
    "traded": "bought|sold|ordered|weighed|stored|delivered|borrowed|inspected|insured|shipped"
    "|donated|mislaid|wrapped|advertised|imported|sampled",
    "wrote": "wrote|copied|revised|published|dictated|translated|reviewed|annotated|abridged"
    "|illustrated|misquoted|commissioned",
    "said": "remarked|recalled|insisted|complained|admitted|supposed|explained|denied|wrote"
    "|announced|suspected|agreed|feared|boasted",
    "met": "visited|thanked|hired|consulted|married|lodged with|wrote to|dined with|quarrelled with"
    "|recommended|outlived|interviewed",
    "quality": "scarce|excellent|overpriced|damp|fashionable|plentiful|disappointing|fragrant"
    "|hard to obtain|heavily taxed|much admired|cheaper than ever|out of favour|slow to arrive",
    "manner": "quietly|reluctantly|often|proudly|seldom|gladly|eventually|hastily|politely"
    "|apparently|dutifully|unexpectedly",
}
_SENTENCES = (
    "{time} the {trait} {person} {manner} {traded} some {goods} at the {place}.",
    "the {person} from the {place} {said} that {goods} had been {quality} {time}.",
    "one {trait} {person} {wrote} the {work} about {topic}, which the {person} {manner} {wrote}.",
    "although {goods} was {quality}, the {trait} {person} {traded} it {time} along with {goods}.",
    "according to the {person}'s {work}, talk at the {place} {manner} turned to {topic} {time}.",
    "nobody at the {place} knew why the {person} had {manner} {traded} so much {goods} {time}.",
    "having {traded} the {goods}, the {person} {met} the {trait} {person} near the {place}.",
    "it was {time} that the {person} {met} the {person}, whose {work} dealt with {topic}.",
    "the {place} was known for its {goods} and its {goods}, as the {trait} {person} {said}.",
    "when asked about {topic}, the {trait} {person} {said} that the {goods} there was {quality}.",
    "{time}, while {goods} remained {quality}, the {person} {wrote} another {work} on {topic}.",
    "neither the {person} nor the {trait} {person} cared for {topic}, yet both {traded} {goods}.",
)
_SLOT = re.compile(r"\{(\w+)\}")


def paragraphs(rng: random.Random, avoid: Collection[str] = ()) -> Iterator[str]:
    """Paragraphs without end. Phrases that hold a word to `avoid` are left out."""
    banned = {word.casefold() for word in avoid}
    phrases = {
        slot: [each for each in options.split("|") if banned.isdisjoint(each.split())] or ["other"]
        for slot, options in _PHRASES.items()
    }

    def sentence() -> str:
        text = _SLOT.sub(lambda slot: rng.choice(phrases[slot[1]]), rng.choice(_SENTENCES))
        return text[0].upper() + text[1:]

    while True:
        yield " ".join(sentence() for _ in range(rng.randint(3, 7)))
