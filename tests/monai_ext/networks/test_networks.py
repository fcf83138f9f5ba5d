import pytest
import timm
import torch

from lesionseg.bundles import find_bundle, workflow
from monai_ext.inference.weights import load_weights, save_weights
from monai_ext.networks import CPCATNet, SDAFormer, cpcatnet, sdaformer
from monai_ext.networks.cpcatnet_blocks import MapNorm, StripAttention
from monai_ext.networks.layers import to_map, to_tokens
from tests.support import cut_short, refusal

SMALL = {"encoder": "resnet18.a1_in1k", "transformer": None, "width": 64, "depth": 1, "decoder_widths": (16, 8, 8, 4)}
NETWORKS = {
    **{name: (1, lambda name=name: CPCATNet(name, **SMALL)) for name in cpcatnet.VARIANTS},
    **{name: (3, lambda name=name: SDAFormer("test_resnet", name)) for name in sdaformer.VARIANTS},
    **{name: (3, lambda name=name: SDAFormer(name)) for name in ("pvt_v2_b0", "convnext_atto", "test_vit")},
}


def parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("name", NETWORKS)
def test_contract(tmp_path, name):
    """Any allowed size, a gradient for every parameter, and the same output after saving or scripting."""
    channels, build = NETWORKS[name]
    network, image = build(), torch.randn(2, channels, 48, 80)
    logits = network(image)
    assert logits.shape == (2, 1, 48, 80)
    logits.mean().backward()
    assert [key for key, parameter in network.named_parameters() if parameter.grad is None] == []
    save_weights(network.eval(), tmp_path / "model.pt")
    assert torch.equal(load_weights(build(), tmp_path / "model.pt").eval()(image), network(image))
    assert torch.allclose(torch.jit.script(network)(image), network(image), atol=1e-4)


@pytest.mark.parametrize("encoder", ["swin_tiny_patch4_window7_224", "pvt_v2_b2_li", "vit_small_patch14_reg4_dinov2"])
def test_other_encoders_take_an_odd_size(encoder):
    with torch.no_grad():
        assert SDAFormer(encoder).eval()(torch.randn(1, 3, 100, 72)).shape == (1, 1, 100, 72)


@pytest.mark.parametrize("variants", [cpcatnet.VARIANTS, sdaformer.VARIANTS])
def test_each_variant_is_another_network(variants):
    assert len({parameters(NETWORKS[name][1]()) for name in variants}) == len(variants)


@pytest.mark.parametrize(("bundle", "millions", "within"), [("sdaformer", 24.99, 0.005), ("cpcatnet", 170.4, 0.05)])
def test_paper_presets_have_the_papers_size(bundle, millions, within):
    parser = workflow(find_bundle(bundle), "train.json").parser
    with torch.device("meta"):
        assert parameters(parser.get_parsed_content("network_def")) / 1e6 == pytest.approx(millions, abs=within)


def test_a_wrong_size_or_setting_says_the_fix():
    with pytest.raises(ValueError, match="multiples of 16"):
        CPCATNet(**SMALL)(torch.zeros(1, 1, 40, 48))
    with pytest.raises(ValueError, match="choose from TransUNet"):
        CPCATNet("UNet")
    with pytest.raises(ValueError, match="timm has no encoder"):
        SDAFormer("pvt")


@pytest.fixture
def vit(monkeypatch):
    """A random ViT with layer scale, handed out wherever pretrained weights are asked for."""
    create = timm.create_model
    model = create("test_vit", num_heads=1, mlp_ratio=4, init_values=0.5).eval()

    def stand_in(name, pretrained=False, **settings):
        if name != "test_vit":
            return create(name, **settings)
        return model if pretrained else create(name, num_heads=1, mlp_ratio=4, init_values=1.0)

    monkeypatch.setattr(timm, "create_model", stand_in)
    return model


def test_a_plain_block_computes_what_the_pretrained_one_did(vit):
    network = CPCATNet("TransUNet", **SMALL | {"transformer": "test_vit"}).eval()
    network.load_pretrained()
    x = torch.randn(1, 64, 3, 4)
    assert torch.allclose(network.blocks[0](x), to_map(vit.blocks[0](to_tokens(x)), x), atol=1e-5)


def test_the_vit_encoder_computes_what_the_pretrained_one_did(vit):
    network, image = SDAFormer("test_vit").eval(), torch.randn(1, 3, 160, 160)
    network.load_pretrained()
    assert torch.allclose(to_tokens(network.encoder(image)[2]), vit.forward_features(image)[:, 1:], atol=1e-4)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("code in a weights file was run",)


def test_bad_weights_are_refused(tmp_path):
    path, network = tmp_path / "model.pt", CPCATNet(**SMALL)
    assert "no weights here" in refusal(load_weights, network, path)
    save_weights(CPCATNet("CATNet", **SMALL), path)
    assert "do not fit" in refusal(load_weights, network, path)
    cut_short(path)
    assert "truncated" in refusal(load_weights, network, path)
    torch.save({"weight": Trap()}, path)
    assert "plain tensors" in refusal(load_weights, network, path)


@pytest.mark.parametrize("shape", [(2, 8, 12, 30), (1, 4, 5, 3)])
def test_a_gpus_shortcuts_compute_what_the_plain_layers_do(shape):
    torch.manual_seed(0)
    x = (torch.randn(shape) * 3 + 1).contiguous(memory_format=torch.channels_last)
    attention, norm = StripAttention(shape[1]), MapNorm(shape[1])
    torch.nn.init.normal_(norm.weight), torch.nn.init.normal_(norm.bias)
    plain = x + sum(strip(x) for strip in attention.strips)
    assert torch.allclose(attention.strips_as_products(x), plain, atol=1e-5)
    assert torch.allclose(norm.from_moments(x), norm(x), atol=1e-5)
    assert norm.from_moments(x).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("channels", [8, 16, 64])
def test_a_cpu_in_bf16_never_convolves_with_a_strip(channels):
    """oneDNN would hang on the narrow ones, so the hook fails first."""
    torch.manual_seed(0)
    attention, x = StripAttention(channels), torch.randn(1, channels, 48, 48).to(memory_format=torch.channels_last)
    exact = attention(x)
    for strip in attention.strips:
        strip.register_forward_pre_hook(lambda *_: pytest.fail("a strip was convolved"))
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.allclose(attention(x).float(), exact, atol=0.03, rtol=0.02)
