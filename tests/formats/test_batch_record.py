from pathlib import Path

from dropscope.droplets.experiment.record import read_record


def test_batch_record_of_format_1_opens():
    record = read_record(Path(__file__).parent / "1")
    assert (record.settings.death_stain, record.settings.readout.beadline) == ("PI", ("TNF", "IL6"))
    assert "secretion.csv" in record.digests
