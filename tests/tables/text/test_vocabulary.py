import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from glassfit.tables.text.vocabulary import Texts, learn_vocabulary
from glassfit.tables.text.words import words_of
from tests.estimators.text.reviews import reviews

TRAINING, NEW = (["", *reviews(n, n)[0]["review"], "itchy itchy itchy", ""] for n in (400, 50))


def learned(has_pieces, most=10**6):
    return learn_vocabulary(Texts(TRAINING, has_pieces), np.ones(len(TRAINING), np.int64), most)


def test_the_weights_are_scikit_learns():
    vocabulary = learned(True)
    terms = vocabulary.weigh(vocabulary.split(NEW)).toarray()
    for peer, form in (
        (TfidfVectorizer(ngram_range=(1, 2)), "{}"),
        (TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4)), "[{}]"),
    ):
        peer.set_params(min_df=3, sublinear_tf=True).fit(TRAINING)
        places = [vocabulary.terms.index(form.format(term)) for term in peer.get_feature_names_out()]
        np.testing.assert_allclose(terms[:, places], peer.transform(NEW).toarray(), atol=1e-12)


def test_beyond_the_limit_the_commonest_terms_are_kept():
    whole, few = learned(False), learned(False, most=100)
    assert 50 < len(few) <= 100
    assert set(few.terms) == {
        term for term, idf in zip(whole.terms, whole.idf, strict=True) if idf <= few.idf.max()
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't buy: 2 of_them!", ["don't", "buy", "2", "of", "them", "!"]),
        ("Don\u2019t buy: 2 of_them!", ["don't", "buy", "2", "of", "them", "!"]),
        ("Tre\u0300s DÉÇU", ["très", "déçu"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा"]),
        ("iPhone很好用。배송 빨라요👍", ["iphone", "很好用", "배송", "빨라요", "👍"]),
    ],
)
def test_words(text, words):
    assert words_of(text) == words
