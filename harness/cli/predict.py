"""harness predict"""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.errors import EXIT_INCOMPLETE, EngineError, InputError
from harness.util.console import logger


def predict_texts(
    run: Annotated[Path, typer.Argument(help="A directory created by `run` or `train`.")],
    text: Annotated[str | None, typer.Option("--text", help="One text to label.")] = None,
    input_file: Annotated[Path | None, typer.Option("--input", help="A table of texts, or one text per line.")] = None,
    output: options.OptionalOutput = None,
    column: options.Column = None,
    encoding: options.Encoding = None,
    judge: options.Judge = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Label new texts with a trained system. Prints JSON Lines, or writes the table named by -o."""
    from harness.config.recipe import add_judge_override
    from harness.data.inputs import InputRow, read_input_rows, validate_input
    from harness.data.table_reader import check_suffix
    from harness.data.table_writer import write_table
    from harness.pipeline.prediction import create_partial_log, format_unreadable_error, predict_all
    from harness.pipeline.prediction_rows import append_input_columns, format_prediction_row
    from harness.records import Input, Prediction, Status
    from harness.store.overwrite import check_outputs
    from harness.store.trained_system import TrainedSystem

    if (text is None) == (input_file is None):
        raise InputError("specify exactly one of --text and --input.")
    if input_file is None and (column or encoding):
        raise InputError(f"{'--column' if column else '--encoding'} applies to the file of --input, not to --text.")
    trained_system = TrainedSystem.open(run, add_judge_override(options.parse_overrides(assignments), judge))
    check_outputs([output], [input_file, run, *trained_system.recipe.list_files()])
    if output:
        check_suffix(output)
    task_class = trained_system.metadata.task_class
    if input_file:
        input_rows = read_input_rows(input_file, column, encoding, task_class.has_dialogues)
    else:
        input_rows = [InputRow(validate_input(Input("1", str(text)), "--text"), {})]
    inputs = [row.input for row in input_rows if row.input.text]

    system = trained_system.load_system()
    partial_log = create_partial_log(output, trained_system, inputs) if output else None
    predictions = predict_all(system, inputs, partial_log)
    predictions_by_id, settings = {item.id: item for item in predictions}, system.get_prediction_settings()
    rows = [
        format_prediction_row(
            task_class, item, predictions_by_id.get(item.id) or Prediction(item.id, None, status=Status.EMPTY), settings
        )
        for item, _ in input_rows
    ]
    for name, value in settings.items():
        logger.info(f"{name.capitalize()}: {value}.")
    if empty_count := len(input_rows) - len(inputs):
        logger.warning(f"Rows without text, which have the status '{Status.EMPTY}': {empty_count:,}.")
    if truncated_count := sum(prediction.truncated for prediction in predictions):
        logger.info(f"{truncated_count:,} texts were truncated to fit the model.")
    if output:
        write_table(output, append_input_columns(rows, [row.values for row in input_rows]))
        logger.info(f"Wrote {len(rows):,} predictions to {output}.")
    if as_json:
        options.print_json({"predictions": rows})
    elif not output:
        for row in rows:
            options.print_json(row)
    if any(prediction.record is None for prediction in predictions):
        raise typer.Exit(EXIT_INCOMPLETE)
    if partial_log:
        partial_log.remove()
    if error := format_unreadable_error(task_class, predictions):
        raise EngineError(error)
