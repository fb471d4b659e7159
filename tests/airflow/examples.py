"""Airflow's own example Dags, copied at run time from the installed release.

They are named one by one, so that a new one cannot reach outside unnoticed. Left out are those that call a web service,
build a virtual environment, need Kubernetes, a plugin or a person, use fixed paths in /tmp, or sleep for long.
"""

import shutil
import sysconfig
from pathlib import Path

_CORE = """
    example_asset_alias example_asset_alias_with_no_taskflow example_asset_decorator example_branch_labels
    example_branch_python_dop_operator_3 example_complex example_display_name example_dynamic_task_mapping
    example_dynamic_task_mapping_with_no_taskflow_operators example_failed_dag example_inlet_event_extra
    example_latest_only_with_trigger example_nested_branch_dag example_outlet_event_extra example_params_trigger_ui
    example_passing_params_via_test_command example_setup_teardown example_setup_teardown_taskflow
    example_simplest_dag example_skip_dag example_task_group example_task_group_decorator example_task_state_store
    example_task_state_store_mapped example_time_delta_sensor_async example_xcom example_xcomargs tutorial
    tutorial_dag tutorial_taskflow_api
"""
_STANDARD = """
    example_bash_decorator example_bash_operator example_branch_day_of_week_operator example_latest_only
    example_measurement_correction_decorator example_measurement_correction_operator example_sensor_decorator
    example_short_circuit_decorator example_short_circuit_operator
"""
_AIRFLOW = Path(sysconfig.get_path("purelib")) / "airflow"
FILES = [
    *(_AIRFLOW / "example_dags" / f"{name}.py" for name in _CORE.split()),
    *(_AIRFLOW / "providers/standard/example_dags" / f"{name}.py" for name in _STANDARD.split()),
]


def copy_examples(stack):
    folder = stack.folder / "examples"
    folder.mkdir()
    for path in FILES:
        shutil.copy(path, folder)
    return folder
