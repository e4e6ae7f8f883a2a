"""Logistic regression, in which a message is as alarming as its most alarming sentence."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from math import log
from random import Random

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from training.corpus import ORDINARY, Message, altered, nonsense
from training.features import Feature, Reader
from training.lexicon import lexicon_for
from training.patterns import generated
from waybill.domain.hazards.kinds import LEARNT
from waybill.domain.hazards.text import plain
from waybill.domain.hazards.weights import SCALE, ModelFile, Weights, damping

SEED = 1
SURE, DOUBTFUL = 10, -50  # in hundredths of log-odds; chosen on messages left out of training
_ALTERED_WORTH = 0.4  # against a message as it was written
_STEPS = 260
_SMALLEST = 2  # a smaller weight is left out of the file
# How large a weight is expected to be, by table; and for a concept alone.
_SPREAD = {"words": 0.8, "pieces": 0.25, "after": 0.85, "follows": 0.7, "together": 0.55}
_SPREAD |= {"text_words": 0.4, "text_together": 0.35}
_CONCEPT_SPREAD = 1.2


def train(messages: list[Message]) -> ModelFile:
    lexicon = lexicon_for(messages)
    reader = Reader(lexicon)
    emergencies = [message for message in messages if message.is_emergency]
    return ModelFile(
        lexicon=lexicon,
        weights=_weights(reader, messages),
        kinds=_kinds(reader, emergencies),
        alarming=_alarming(reader, messages, {*lexicon.words, *lexicon.stems, *lexicon.telling}),
        sure=SURE,
        doubtful=DOUBTFUL,
    )


def _weights(reader: Reader, messages: list[Message]) -> Weights:
    chance = Random(SEED)
    written = [*messages, *generated(chance)]
    every = [
        *written,
        *altered(written, chance),
        *nonsense(written, chance),
        *_scraps(reader, written, chance),
    ]
    texts = [reader.sentences(message.text) or [[]] for message in every]
    sentences = [sentence for text in texts for sentence in text]
    owner = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    first = np.searchsorted(owner, np.arange(len(texts)))
    local, local_names = _matrix(map(reader.of_sentence, sentences), written=first[len(written)])
    whole, whole_names = _matrix(map(reader.of_text, texts), written=len(written))
    local = sparse.diags([damping(len(sentence)) for sentence in sentences]) @ local
    whole = sparse.diags([damping(sum(map(len, text))) for text in texts]) @ whole
    names = [*local_names, *whole_names]
    spread = np.array([*map(_spread, names), 10])
    truth = np.array([message.is_emergency for message in every])
    worth = np.where(np.arange(len(every)) < len(messages), 1, _ALTERED_WORTH)

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = scaled * spread
        each = local @ weights[: len(local_names)]
        top = np.maximum.reduceat(each, first)
        soft = np.exp(2 * (each - top[owner]))  # a soft maximum, so that every sentence learns a little
        total = np.add.reduceat(soft, first)
        score = top + np.log(total) / 2 + whole @ weights[len(local_names) : -1] + weights[-1]
        error = (expit(score) - truth) * worth
        slope = np.r_[local.T @ ((error / total)[owner] * soft), whole.T @ error, error.sum()]
        return worth @ (np.logaddexp(0, score) - truth * score), slope * spread

    *weights, bias = _least(loss, len(spread)) * spread
    tables = _tables(zip(names, weights, strict=True))
    return Weights(bias=round(bias * SCALE), **tables)


def _scraps(reader: Reader, messages: list[Message], chance: Random) -> Iterator[Message]:
    """A few words that say nothing, as in a subject or a choice from a list. No news must be good news."""
    for message in chance.sample(messages, len(messages) // 3):
        words = plain(message.text).split()
        start = chance.randrange(len(words) or 1)
        scrap = words[start : start + chance.choice((1, 2, 3, 4) if message.label == ORDINARY else (1, 2))]
        concepts = reader.concepts(scrap)
        if message.label == ORDINARY or (
            len(concepts) < 2 and not any("alarming" in each for each in concepts)
        ):
            yield Message(ORDINARY, message.language, " ".join(scrap))
    for _ in range(len(messages) // 20):
        words = ("".join(chance.choices("aeioulmnrstdpc", k=chance.randrange(2, 9))) for _ in range(20))
        yield Message(ORDINARY, "", " ".join(islice(words, chance.randrange(1, 20))))


def _spread(feature: Feature) -> float:
    alone = feature[0].endswith("together") and feature[1] == feature[2]
    return _CONCEPT_SPREAD if alone else _SPREAD[feature[0]]


def _kinds(reader: Reader, emergencies: list[Message]) -> dict[str, tuple[int, ...]]:
    clues, names = _matrix(
        (reader.clues(reader.sentences(each.text)) for each in emergencies), len(emergencies)
    )
    truth = np.array([[message.label == kind for kind in LEARNT] for message in emergencies])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(clues @ weights.reshape(-1, len(LEARNT)), axis=1)
        return -logs[truth].sum(), (clues.T @ (np.exp(logs) - truth)).ravel()

    rows = _least(loss, len(names) * len(LEARNT)).reshape(-1, len(LEARNT))
    votes = zip(names, np.rint(rows * 10).astype(int).tolist(), strict=True)
    return {name: tuple(row) for name, row in votes if max(row) > 2}


def _alarming(reader: Reader, messages: list[Message], words: set[str]) -> dict[str, int]:
    """How much commoner a word, or one of its concepts, is in emergencies than in ordinary messages."""
    seen: dict[str, Counter[str]] = {"emergency": Counter(), "ordinary": Counter(), "lookalike": Counter()}
    for message in messages:
        seen["emergency" if message.is_emergency else message.label].update(
            reader.clues(reader.sentences(message.text))
        )
    prior = seen["emergency"].total() / seen["ordinary"].total()

    def odds(clue: str) -> float:
        return log((seen["emergency"][clue] / prior + 2) / (seen["ordinary"][clue] + 2))

    known = words | {clue for clue, count in seen["emergency"].items() if count > 1 and not clue.isupper()}
    best = {word: max(map(odds, reader.clues([[word]]))) for word in known}
    return {word: round(alarm**3 * 5) for word, alarm in best.items() if alarm > 0.7}


def _matrix(rows: Iterable[Iterable[Hashable]], written: int) -> tuple[sparse.csr_matrix, list]:
    """Counts, of the features that are in at least two of the first `written` rows."""
    columns: dict[Hashable, int] = defaultdict(lambda: len(columns))
    indices, starts = array("i"), [0]
    for row in rows:
        indices.extend(map(columns.__getitem__, row))
        starts.append(len(indices))
    matrix = sparse.csr_matrix((np.ones(len(indices)), indices, starts))
    matrix.sum_duplicates()
    kept = matrix[:written].getnnz(axis=0) >= 2
    return matrix[:, kept], [name for name, keep in zip(columns, kept, strict=True) if keep]


def _least(loss: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int) -> np.ndarray:
    def penalised(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = loss(weights)
        return value + weights @ weights / 2, slope + weights

    return minimize(
        penalised, np.zeros(size), jac=True, method="L-BFGS-B", options={"maxiter": _STEPS, "maxcor": 5}
    ).x


def _tables(weights: Iterable[tuple[Feature, float]]) -> dict[str, dict]:
    tables: dict[str, dict] = {}
    for (*path, key), weight in weights:
        if abs(whole := round(weight * SCALE)) >= _SMALLEST:
            table = tables
            for step in path:
                table = table.setdefault(step, {})
            table[key] = whole
    return tables
