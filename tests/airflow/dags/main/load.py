from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG
from notes import held


def nothing():
    pass


with DAG("sixteen_held"):
    for number in range(16):
        PythonOperator(task_id=f"held{number}", python_callable=held)

with DAG("no_ops", max_active_tasks=32):
    for number in range(64):
        PythonOperator(task_id=f"no_op{number}", python_callable=nothing)
