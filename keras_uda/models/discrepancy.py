"""Methods that minimise a statistical distance between the features of the two domains."""

from keras import ops

from keras_uda.common.roles import SOURCE
from keras_uda.data.batches import Batch
from keras_uda.models.adaptation import AdaptationMethod
from keras_uda.models.base import Term
from keras_uda.ops import coral, entropy, mmd, nocco
from keras_uda.ops.adversarial import ramp
from keras_uda.ops.class_discrepancy import joint_mmd, local_mmd
from keras_uda.ops.tensors import Tensor
from keras_uda.ops.transport import etic
from keras_uda.settings import methods


class CORAL(AdaptationMethod):
    """Deep correlation alignment (Sun and Saenko, 2016) gives both domains the same covariance.

    loss = cross_entropy(source) + coral_weight * coral(source, target)
    """

    settings_class = methods.CORALSettings
    settings: methods.CORALSettings

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        return {"coral": Term(coral(source, target), self.settings.coral_weight * batch.adapting)}


class DAN(AdaptationMethod):
    """The deep adaptation network (Long, Cao, Wang and Jordan, 2015) brings the domains' features
    together in the spaces of several kernels.

    loss = cross_entropy(source) + mmd_weight * mmd(source, target)
    """

    settings_class = methods.DANSettings
    settings: methods.DANSettings

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        return {"mmd": Term(mmd(source, target), self.settings.mmd_weight * batch.adapting)}


class JAN(AdaptationMethod):
    """The joint adaptation network (Long, Zhu, Wang and Jordan, 2017) is DAN over features and
    predictions together.

    loss = cross_entropy(source) + joint_mmd_weight * ramp * joint_mmd(source, target)
    """

    settings_class = methods.JANSettings
    settings: methods.JANSettings

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        of_source, of_target = (ops.softmax(self.logits(each)) for each in (source, target))
        distance = joint_mmd(source, of_source, target, of_target)
        return {"joint_mmd": Term(distance, self.settings.joint_mmd_weight * ramp(batch.progress))}


class DSAN(AdaptationMethod):
    """Deep subdomain adaptation (Zhu et al., 2020) is DAN within each class. The target's
    predictions stand in for its classes.

    loss = cross_entropy(source) + local_mmd_weight * tanh(5 progress) * local_mmd(source, target)
    """

    settings_class = methods.DSANSettings
    settings: methods.DSANSettings

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        labels = ops.one_hot(batch.labels[SOURCE], self.num_classes)
        predictions = ops.softmax(self.logits(target, training=False))
        weight = self.settings.local_mmd_weight * ops.tanh(5 * batch.progress)
        return {"local_mmd": Term(local_mmd(source, labels, target, predictions), weight)}


class HSIC(AdaptationMethod):
    """The MCI paper's ablation, with NOCCO in the place of COND. It makes the features independent
    of the domain, whatever the class.

    loss = cross_entropy(source) + nocco_weight * NOCCO + entropy_weight * entropy(target)
    """

    settings_class = methods.HSICSettings
    settings: methods.HSICSettings

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        rows = batch.labels[SOURCE]
        domains = ops.concatenate([ops.zeros_like(rows), ops.ones_like(rows)])
        features = ops.concatenate([source, target])
        dependence = nocco(features, domains, self.settings.epsilon, self.settings.rank)
        predictions = ops.softmax(self.logits(target))
        return {
            "nocco": Term(dependence, self.settings.nocco_weight * batch.adapting),
            "entropy": Term(entropy(predictions), self.settings.entropy_weight * batch.adapting),
        }


class ETIC(AdaptationMethod):
    """Independence by entropic transport (Liu, Pal and Harchaoui, 2022), as the MCI paper uses it.
    It does what HSIC does, by a transport cost.

    loss = cross_entropy(source) + transport_weight * etic(source, target)
    """

    settings_class = methods.ETICSettings
    settings: methods.ETICSettings

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        dependence = etic(source, target, self.settings.smoothing)
        return {"transport": Term(dependence, self.settings.transport_weight * batch.adapting)}
