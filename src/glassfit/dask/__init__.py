"""Training and prediction on a Dask cluster. It needs the extra: `pip install 'glassfit[dask]'`."""

from glassfit.dask.fitting import fit
from glassfit.dask.prediction import predict

__all__ = ["fit", "predict"]
