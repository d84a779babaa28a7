"""quantization_config values, as real checkpoints have them."""


def int_config(bits=4, group_size=32, symmetric=True, targets=("Linear",)):
    weights = {"type": "int", "num_bits": bits, "symmetric": symmetric}
    weights |= {"strategy": "group", "group_size": group_size} if group_size else {"strategy": "channel"}
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"group_0": {"targets": list(targets), "weights": weights}},
        "ignore": ["lm_head"],
    }


def fp8_config(block=(128, 128)):
    return {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": block and list(block)}
