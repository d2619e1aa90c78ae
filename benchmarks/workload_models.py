"""Small models of architectures that the classifier was not written from, with their labels.

The labels are model-labelled, from each architecture's published purpose.
"""

import itertools
from dataclasses import dataclass

import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional

TEXT = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 5003}
IMAGE = {"hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 64}


@dataclass
class Case:
    workload: str
    attention: int
    model: nn.Module
    inputs: tuple
    phase: str | None = None


class Net(nn.Module):
    """A model from its parts and a function of itself and the inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def ids(*shape):
    return torch.randint(1, 50, shape)


def mlp(*widths):
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*[m for a, b in pairs for m in (nn.Linear(a, b), nn.ReLU())][:-1])


def build(kind, head="AutoModel", **settings):
    config = transformers.AutoConfig.for_model(kind, **settings)
    return getattr(transformers, head).from_config(config, attn_implementation="eager")


def called(workload, attention, model, **inputs):
    def first_output(self, *values):
        return self.model(**dict(zip(inputs, values, strict=True)))[0]

    return Case(workload, attention, Net(first_output, model=model), tuple(inputs.values()))


def decoder(kind, cached, fresh, phase, **settings):
    model = build(kind, "AutoModelForCausalLM", **TEXT, **settings).eval()

    def flat(cache):
        return tuple(t for layer in cache.layers for t in (layer.keys, layer.values))

    def step(self, tokens, *past):
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)) or None)
        result = self.model(input_ids=tokens, past_key_values=cache, use_cache=True)
        return (result.logits, *flat(result.past_key_values))

    with torch.no_grad():
        past = flat(model(ids(1, cached), use_cache=True).past_key_values) if cached else ()
    return Case("llm", 2, Net(step, model=model), (ids(1, fresh), *past), phase)


def language_models():
    tokens = ids(2, 12)
    yield "opt", lambda: decoder("opt", 9, 1, "decode", ffn_dim=512)
    yield "gpt_neox", lambda: decoder("gpt_neox", 0, 12, "prefill", intermediate_size=512)
    yield "gpt_bigcode", lambda: decoder("gpt_bigcode", 9, 1, "decode")
    gated = {"intermediate_size": 256, "num_key_value_heads": 2, "head_dim": 32}
    yield "qwen3", lambda: decoder("qwen3", 9, 4, "chunked_prefill", **gated)
    yield "gemma2", lambda: decoder("gemma2", 0, 12, "prefill", **gated)
    yield "distilbert", lambda: called("llm", 2, build("distilbert", **TEXT), input_ids=tokens)
    yield (
        "deberta",
        lambda: called(
            "llm",
            2,
            build(
                "deberta-v2",
                **TEXT,
                intermediate_size=512,
                relative_attention=True,
                pos_att_type=["p2c", "c2p"],
            ),
            input_ids=tokens,
        ),
    )
    bart = {
        "d_model": 128,
        "encoder_layers": 2,
        "decoder_layers": 2,
        "vocab_size": 5003,
        "use_cache": False,
    }
    yield (
        "bart",
        lambda: called(
            "llm",
            6,
            build("bart", "AutoModelForSeq2SeqLM", **bart),
            input_ids=tokens,
            decoder_input_ids=ids(2, 5),
        ),
    )


def vision_models():
    pixels = torch.rand(1, 3, 64, 64)

    def plain(model, attention=0, inputs=pixels):
        return Case("vision", attention, model, (inputs,))

    yield "convnext", lambda: plain(timm.create_model("convnext_atto"))
    yield (
        "mobilevit",
        lambda: plain(timm.create_model("mobilevit_xxs"), 9, torch.rand(1, 3, 128, 128)),
    )
    yield "shufflenet", lambda: plain(torchvision.models.shufflenet_v2_x0_5())
    yield (
        "r2plus1d",
        lambda: plain(torchvision.models.video.r2plus1d_18(), 0, torch.rand(1, 3, 4, 32, 32)),
    )
    yield "segformer", lambda: called("vision", 8, build("segformer"), pixel_values=pixels)
    lenet = [nn.Conv2d(1, 6, 5), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(6, 16, 5), nn.Tanh()]
    yield (
        "lenet",
        lambda: plain(
            nn.Sequential(*lenet, nn.Flatten(), mlp(1024, 84, 10)), 0, torch.rand(1, 1, 28, 28)
        ),
    )


def multimodal_models():
    both = {"input_ids": ids(1, 12), "pixel_values": torch.rand(1, 3, 64, 64)}
    text = {**TEXT, "intermediate_size": 256}
    image = {**IMAGE, "intermediate_size": 256, "patch_size": 16}
    siglip = {"text_config": {**text, "projection_size": 96}, "vision_config": image}
    yield "siglip", lambda: called("multimodal", 5, build("siglip", **siglip), **both)
    git = {**text, "vision_config": image, "use_cache": False}
    yield (
        "git",
        lambda: called("multimodal", 4, build("git", "AutoModelForCausalLM", **git), **both),
    )

    def captioner():
        words = build(
            "gpt2", "AutoModelForCausalLM", **TEXT, add_cross_attention=True, use_cache=False
        )
        model = transformers.VisionEncoderDecoderModel(encoder=build("vit", **image), decoder=words)
        return called(
            "multimodal",
            6,
            model,
            pixel_values=both["pixel_values"],
            decoder_input_ids=both["input_ids"],
            decoder_attention_mask=torch.ones(1, 12, dtype=torch.long),
        )

    yield "vit_gpt2", captioner

    def film(self, pixels, words):
        scale, shift = self.film(self.gru(self.table(words))[1][0])[..., None, None].chunk(2, 1)
        return self.head((self.convs(pixels) * scale + shift).mean((2, 3)))

    convs = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2))
    parts = {"table": nn.Embedding(90, 64), "gru": nn.GRU(64, 64, batch_first=True)}
    net = Net(film, **parts, film=nn.Linear(64, 64), convs=convs, head=mlp(32, 64, 28))
    yield "film", lambda: Case("multimodal", 0, net, (both["pixel_values"], both["input_ids"]))


def cross_network(self, fields, dense):
    start = x = torch.cat([self.table(fields).flatten(1), dense], 1)
    for layer in self.layers:
        x = start * layer(x) + x
    return self.head(torch.cat([x, self.deep(start)], 1)).sigmoid()


def autoint(self, fields):
    x = self.table(fields)
    for layer in self.layers:
        x = (x + layer(x, x, x, need_weights=False)[0]).relu()
    return self.head(x.flatten(1)).sigmoid()


def sasrec(self, history):
    mask = nn.Transformer.generate_square_subsequent_mask(history.shape[1])
    x = self.encoder(self.table(history) + self.positions, mask=mask)
    return x[:, -1] @ self.table.weight.T


def two_tower(self, user, item):
    user, item = self.left(self.users(user)), self.right(self.items(item))
    return (functional.normalize(user) * functional.normalize(item)).sum(1)


def xdeepfm(self, fields):
    start = x = self.table(fields)
    pooled = []
    for conv in self.convs:
        x = conv((start.unsqueeze(2) * x.unsqueeze(1)).flatten(1, 2)).relu()
        pooled.append(x.sum(2))
    return (self.head(torch.cat(pooled, 1)) + self.deep(start.flatten(1))).sigmoid()


def mmoe(self, fields):
    x = self.table(fields).flatten(1)
    experts = torch.stack([expert(x) for expert in self.experts], 1)
    mixed = [(gate(x).softmax(1)[:, None] @ experts)[:, 0] for gate in self.gates]
    return tuple(tower(m).sigmoid() for tower, m in zip(self.towers, mixed, strict=True))


def several(count, make):
    return nn.ModuleList(make() for _ in range(count))


def encoder(width, inner):
    layer = nn.TransformerEncoderLayer(width, 2, inner, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def recommenders():
    fields, table = ids(8, 10), nn.Embedding(20000, 16)

    def case(function, inputs, attention=0, **parts):
        return lambda: Case("recsys", attention, Net(function, **parts), inputs)

    yield (
        "dcn_v2",
        case(
            cross_network,
            (fields, torch.rand(8, 4)),
            table=table,
            layers=several(3, lambda: nn.Linear(164, 164)),
            deep=mlp(164, 128, 64),
            head=nn.Linear(228, 1),
        ),
    )
    yield (
        "autoint",
        case(
            autoint,
            (fields,),
            3,
            table=table,
            layers=several(3, lambda: nn.MultiheadAttention(16, 2, batch_first=True)),
            head=nn.Linear(160, 1),
        ),
    )
    yield (
        "sasrec",
        case(
            sasrec,
            (ids(8, 20),),
            2,
            table=nn.Embedding(12102, 64),
            positions=nn.Parameter(torch.rand(20, 64)),
            encoder=encoder(64, 64),
        ),
    )
    yield (
        "two_tower",
        case(
            two_tower,
            (ids(8), ids(8)),
            users=nn.Embedding(9000, 128),
            items=nn.Embedding(7000, 128),
            left=mlp(128, 256, 64),
            right=mlp(128, 256, 64),
        ),
    )
    yield (
        "xdeepfm",
        case(
            xdeepfm,
            (fields,),
            table=table,
            convs=nn.ModuleList([nn.Conv1d(100, 12, 1), nn.Conv1d(120, 12, 1)]),
            head=nn.Linear(24, 1),
            deep=mlp(160, 64, 32, 1),
        ),
    )
    yield (
        "mmoe",
        case(
            mmoe,
            (fields,),
            table=table,
            experts=several(4, lambda: mlp(160, 64, 32)),
            gates=several(2, lambda: nn.Linear(160, 4)),
            towers=several(2, lambda: mlp(32, 16, 1)),
        ),
    )


def text_cnn(self, words):
    x = self.table(words).transpose(1, 2)
    return self.head(torch.cat([conv(x).relu().amax(2) for conv in self.convs], 1))


def other_models():
    def case(function, inputs, attention=0, **parts):
        return lambda: Case("unknown", attention, Net(function, **parts), (inputs,))

    audio = {
        "hidden_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "intermediate_size": 256,
    }
    yield (
        "wav2vec2",
        lambda: called(
            "unknown",
            2,
            build("wav2vec2", "AutoModelForCTC", **audio),
            input_values=torch.rand(1, 4000),
        ),
    )
    yield (
        "ast",
        lambda: called(
            "unknown",
            2,
            build("audio-spectrogram-transformer", **audio, max_length=100),
            input_values=torch.rand(1, 100, 128),
        ),
    )
    whisper = {
        "encoder_layers": 1,
        "decoder_layers": 1,
        "max_source_positions": 50,
        "use_cache": False,
    }
    yield (
        "whisper",
        lambda: called(
            "unknown",
            3,
            build("whisper", "AutoModelForSpeechSeq2Seq", **whisper),
            input_features=torch.rand(1, 80, 100),
            decoder_input_ids=ids(1, 4),
            decoder_attention_mask=torch.ones(1, 4, dtype=torch.long),
        ),
    )
    yield (
        "series_transformer",
        case(
            lambda m, x: m.head(m.encoder(m.embed(x))[:, -1]),
            torch.rand(4, 48, 7),
            2,
            embed=nn.Linear(7, 64),
            encoder=encoder(64, 256),
            head=nn.Linear(64, 24),
        ),
    )
    yield (
        "text_cnn",
        case(
            text_cnn,
            ids(4, 30),
            table=nn.Embedding(20000, 300),
            convs=nn.ModuleList(nn.Conv1d(300, 100, k) for k in (3, 4, 5)),
            head=nn.Linear(300, 2),
        ),
    )
    yield (
        "lstm_lm",
        case(
            lambda m, x: m.head(m.lstm(m.table(x))[0]),
            ids(4, 30),
            table=nn.Embedding(10000, 200),
            lstm=nn.LSTM(200, 200, 2, batch_first=True),
            head=nn.Linear(200, 10000),
        ),
    )
    points = nn.Sequential(nn.Conv1d(3, 64, 1), nn.ReLU(), nn.Conv1d(64, 256, 1))
    yield (
        "pointnet",
        case(
            lambda m, x: m.head(m.points(x).amax(2)),
            torch.rand(2, 3, 512),
            points=points,
            head=mlp(256, 128, 40),
        ),
    )


def all_models():
    """Pairs of a name and a function that builds its `Case`."""
    for group in (language_models, vision_models, multimodal_models, recommenders, other_models):
        yield from group()
