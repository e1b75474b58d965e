"""`python -m benchmarks.frozen LABELLED TEST`: `adapt` beside a plain script.

Both fit on a folder of classes and classify another, each in a new process, at 224 px.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE, DINOV2 = 224, "vit_small_patch14_dinov2.lvd142m"


def ours(labelled: str, test: str) -> float:
    import guess_solo

    with tempfile.TemporaryDirectory() as out:
        model = guess_solo.adapt(labelled, out, backbone=DINOV2, size=SIZE)
        result = model.predict(test, labelled)
    return float((result.vote == [Path(path).parent.name for path in result.paths]).mean())


def plain(labelled: str, test: str) -> float:
    import timm
    import torch
    from sklearn.linear_model import LogisticRegression
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder

    network = timm.create_model(DINOV2, pretrained=True, num_classes=0, img_size=SIZE).eval()
    settings = timm.data.resolve_model_data_config(network) | {"input_size": (3, SIZE, SIZE)}

    @torch.inference_mode()
    def features(folder: str) -> tuple[torch.Tensor, list[int]]:
        images = ImageFolder(folder, timm.data.create_transform(**settings))
        return torch.cat([network(batch) for batch, _ in DataLoader(images, 32)]), images.targets

    return LogisticRegression(max_iter=1000).fit(*features(labelled)).score(*features(test))


if __name__ == "__main__":
    contenders, (*name, labelled, test) = {"ours": ours, "plain": plain}, sys.argv[1:]
    if name:
        print(f"{100 * contenders[name[0]](labelled, test):.1f}", end="")
    for own in () if name else contenders:
        start, command = time.perf_counter(), ["-m", "benchmarks.frozen", own, labelled, test]
        top1 = subprocess.check_output([sys.executable, *command], text=True)
        print(f"{own}: top-1 {top1} in {time.perf_counter() - start:.1f} s")
