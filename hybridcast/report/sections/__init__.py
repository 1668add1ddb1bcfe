"""The page's sections, in order. A new one is a subclass of `Section` and a line here."""

from hybridcast.report.sections.hybrid import Process
from hybridcast.report.sections.hydrographs import Hydrographs
from hybridcast.report.sections.leads import Leads
from hybridcast.report.sections.losses import Losses
from hybridcast.report.sections.maps import Maps
from hybridcast.report.sections.opening import Events, Opening
from hybridcast.report.sections.provenance import Data, Settings
from hybridcast.report.sections.samples import (
    Classes,
    Examples,
    SampleData,
    SampleLosses,
    SampleOpening,
    SampleSettings,
)
from hybridcast.report.sections.scatter import Scatter
from hybridcast.report.sections.sites import Sites
from hybridcast.report.sections.spectra import Spectra
from hybridcast.report.sections.uncertainty import Uncertainty

SECTIONS = (
    Opening,
    Losses,
    Leads,
    Events,
    Maps,
    Spectra,
    Scatter,
    Hydrographs,
    Sites,
    Uncertainty,
    Process,
    Settings,
    Data,
)
SAMPLE_SECTIONS = (SampleOpening, SampleLosses, Classes, Examples, SampleSettings, SampleData)
