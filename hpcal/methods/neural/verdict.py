from hpcal.methods import Conclusion
from hpcal.methods.novelty import Novelty
def judged(posterior, data, fitting, draws, sampler, search, rng):
    p=posterior.problem
    fit=Novelty.of(p.observed.noise,data.table.outputs,rng).check(p.observed)
    d=["edge"]*any(r.cuts(draws) for r in posterior.regions)
    return Conclusion(p.prior.from_normal(draws)[None],fit.verdict(d,"ok"),d,{"n":len(data.table.z),"steps":fitting.training.steps,"w":fitting.training.best.shape.width})
