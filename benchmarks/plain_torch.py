"""JCL's and MCI's steps on ResNet-50 in plain PyTorch, from the papers: speed.py's yardstick.

The weights are random, which the time does not depend on.
"""

import copy

import torch
from torch import nn
from torch.nn import functional as F

CLASSES = 31


class DomainNorm(nn.Module):
    domain = 0

    def __init__(self, width):
        super().__init__()
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in range(2))

    def forward(self, x):
        return self.norms[DomainNorm.domain](x)


def unit(inputs, outputs, size, stride=1, relu=True):
    layers = [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), DomainNorm(outputs)]
    return nn.Sequential(*layers, *[nn.ReLU(inplace=True)] * relu)


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.path = nn.Sequential(
            unit(inputs, width, 1),
            unit(width, width, 3, stride),
            unit(width, 4 * width, 1, 1, False),
        )
        keeps_shape = inputs == 4 * width
        self.shortcut = nn.Identity() if keeps_shape else unit(inputs, 4 * width, 1, stride, False)

    def forward(self, x):
        return self.path(x).add_(self.shortcut(x)).relu_()


def resnet50():
    layers, inputs = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(inputs, 64 << stage, 2 if stage and not block else 1))
            inputs = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def smoother(rows, epsilon=1e-2):
    count, identity = len(rows), torch.eye(len(rows), device=rows.device)
    distances = (rows[:, None] - rows).square().sum(-1)
    centring = identity - 1 / count
    gram = centring @ torch.exp(-distances / distances.mean()) @ centring
    return torch.linalg.solve(gram + count * epsilon * identity, gram)


def make_step(method, batch_size, fast):
    """One training step. `fast` is bfloat16 with channels last."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layout = torch.channels_last if fast else torch.contiguous_format
    head = [nn.Linear(2048, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU()]
    encoder = nn.Sequential(resnet50(), *head).to(device, memory_format=layout)
    classifier, projection = nn.Linear(256, CLASSES).to(device), nn.Linear(256, 256).to(device)
    query = nn.ModuleList([encoder, projection])
    key = copy.deepcopy(query)
    optimizer = torch.optim.SGD([*query.parameters(), *classifier.parameters()], 1e-4, 0.9)
    views = torch.randn(5, batch_size, 3, 224, 224, device=device)
    views = [view.contiguous(memory_format=layout) for view in views]
    labels = torch.arange(2 * batch_size, device=device) % CLASSES
    queue = F.normalize(torch.randn(1024, 256, device=device))
    queue_labels = torch.arange(1024, device=device) % CLASSES

    def encode(network, *images):
        features = []
        for DomainNorm.domain, rows in enumerate(images, start=2 - len(images)):
            with torch.autocast(device, torch.bfloat16, enabled=fast):
                features.append(network(rows).float())
        return torch.cat(features)

    def contrast(features):
        nonlocal queue, queue_labels
        with torch.no_grad():
            keys = F.normalize(key[1](encode(key[0], *views[2:4])))
            encode(encoder, views[4])
        queue = torch.cat([keys, queue])[:1024]
        queue_labels = torch.cat([labels, queue_labels])[:1024]
        powers = torch.exp(F.normalize(projection(features)) @ queue.T / 0.05)
        same = labels[:, None] == queue_labels
        pairs = -torch.log(powers / (powers + (powers * ~same).sum(1, keepdim=True)))
        return ((pairs * same).sum(1) / same.sum(1)).mean()

    def cond_and_entropy(features, logits):
        predictions = logits[batch_size:].softmax(1)
        classes = torch.cat([F.one_hot(labels[:batch_size], CLASSES), predictions.detach()])
        domains = F.one_hot(torch.arange(2 * batch_size, device=device) // batch_size)
        rest = torch.eye(2 * batch_size, device=device) - smoother(classes)
        of_domains, of_features = (
            smoother(torch.cat([x, classes], 1)) for x in (domains, features)
        )
        entropy = torch.special.entr(predictions).sum(1).mean()
        return 0.1 * torch.trace(of_domains @ rest @ of_features @ rest) + 0.05 * entropy

    def step():
        features = encode(encoder, *views[:2])
        logits = classifier(features)
        loss = F.cross_entropy(logits[:batch_size], labels[:batch_size])
        loss += contrast(features) if method == "jcl" else cond_and_entropy(features, logits)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if method == "jcl":
            with torch.no_grad():
                for average, weight in zip(key.parameters(), query.parameters(), strict=True):
                    average.lerp_(weight, 0.1)
        return loss.item()

    return step
