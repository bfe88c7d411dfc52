import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mulligan.agents.relations.cnn import EncodedMentions, RelationCnn
from mulligan.agents.relations.multi_instance import CnnAtt, CnnMax
from mulligan.agents.relations.probes import MENTIONS
from mulligan.agents.relations.settings import CnnSettings
from mulligan.tasks.corpus import Mention


def test_distances_are_to_nearest_word_of_each_entity():
    vocabulary = RelationCnn(CnnSettings(), MENTIONS, 0).vocabulary
    mentions = EncodedMentions([Mention("x", tuple("abcdef"), (3, 5), (1, 2))], vocabulary)
    assert mentions.make_batch(np.array([0]))[2][0].T.tolist() == [
        [-3, -2, -1, 0, 0, 1],
        [-1, 0, 1, 2, 3, 4],
    ]


def test_prediction_does_not_depend_on_batch():
    agent, inputs = RelationCnn(CnnSettings(farthest=2), MENTIONS, 0), MENTIONS.dev.inputs
    batched = [p.probabilities for p in agent.predict(inputs)]
    single = [agent.predict([x])[0].probabilities for x in inputs]
    np.testing.assert_allclose(batched, single, atol=1e-6)


@pytest.mark.parametrize("agent_type", [CnnMax, CnnAtt])
def test_bag_loss_matches_unbatched_reference(agent_type):
    agent, losses = agent_type(CnnSettings(dropout=0), MENTIONS, 0), []
    output = agent.network.output
    output.weight.data *= 10
    for label, bag in enumerate([[0, 2, 5], [1, 4], [3]]):
        vectors = agent.network.encode(*agent.mentions.make_batch(np.array(bag)))
        if agent_type is CnnMax:
            bag_vector = max(vectors, key=lambda vector: output(vector).softmax(0)[label])
        else:
            bag_vector = (vectors @ output.weight[label]).softmax(0) @ vectors
        losses.append(F.cross_entropy(output(bag_vector), torch.tensor(label)).item())
    assert agent.train_classifier()["loss"] == pytest.approx(np.mean(losses), abs=1e-4)
