import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from mulligan.agents.corpus.encoders import BiLstm, Cnn, Lstm

LENGTHS = torch.tensor([5, 1, 3])


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.randn(3, 5, 4)


@pytest.mark.parametrize(
    "make_encoder", [lambda: Lstm(4, 6), lambda: BiLstm(4, 6), lambda: Cnn(4, 6, (3, 4))]
)
def test_encodings_do_not_depend_on_padding(make_encoder, inputs):
    encoder = make_encoder()
    unpadded = [encoder(inputs[[i], :n], LENGTHS[[i]]) for i, n in enumerate(LENGTHS)]
    assert unpadded[0].shape == (1, encoder.output_size)
    torch.testing.assert_close(encoder(inputs, LENGTHS), torch.cat(unpadded))


def test_bilstm_matches_torch_on_packed_sequences(inputs):
    bilstm, reference = BiLstm(4, 6), nn.LSTM(4, 6, batch_first=True, bidirectional=True)
    backward = {f"{name}_reverse": w for name, w in bilstm.back.lstm.state_dict().items()}
    reference.load_state_dict(bilstm.ahead.lstm.state_dict() | backward)
    states, (final, _) = reference(
        pack_padded_sequence(inputs, LENGTHS, True, enforce_sorted=False)
    )
    mask = torch.arange(5) < LENGTHS[:, None]
    expected = pad_packed_sequence(states, True)[0]
    torch.testing.assert_close(bilstm.compute_states(inputs, LENGTHS)[mask], expected[mask])
    torch.testing.assert_close(bilstm(inputs, LENGTHS), torch.cat(list(final), dim=1))
