"""The page's sections, in order. A new one is a subclass of `Section` and a line here."""

from hybridcast.report.sections.across_sites import AcrossSites
from hybridcast.report.sections.blend import Blend
from hybridcast.report.sections.breakdown import SeasonsAndRegions
from hybridcast.report.sections.curves import Leads, Losses, SampleLosses
from hybridcast.report.sections.data import Data
from hybridcast.report.sections.drift import Drift
from hybridcast.report.sections.flows import Flows
from hybridcast.report.sections.folds import Folds
from hybridcast.report.sections.hybrid import Process
from hybridcast.report.sections.maps import Maps, Spectra
from hybridcast.report.sections.opening import AllScores, Events, Opening
from hybridcast.report.sections.samples import Classes, Examples, SampleData, SampleOpening
from hybridcast.report.sections.settings import SampleSettings, WindowSettings
from hybridcast.report.sections.sites import Hydrographs, Scatter, Sites
from hybridcast.report.sections.trajectories import Trajectories
from hybridcast.report.sections.uncertainty import Uncertainty
from hybridcast.report.sections.weather import Weathers

SECTIONS = (
    Opening,
    AcrossSites,
    Trajectories,
    Folds,
    Blend,
    Losses,
    Leads,
    SeasonsAndRegions,
    Weathers,
    Flows,
    Events,
    Maps,
    Spectra,
    Drift,
    Scatter,
    Hydrographs,
    Sites,
    Uncertainty,
    Process,
    AllScores,
    WindowSettings,
    Data,
)
SAMPLE_SECTIONS = (SampleOpening, SampleLosses, Classes, Examples, SampleSettings, SampleData)
