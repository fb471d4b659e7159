from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG
from notes import held

with DAG("blue"):
    PythonOperator(task_id="by_default", python_callable=held)
    PythonOperator(task_id="by_alias", python_callable=held, executor="CeleryExecutor")
