from datetime import timedelta

from airflow.providers.standard.operators.python import PythonOperator
from airflow.providers.standard.sensors.time_delta import WaitSensor
from airflow.sdk import DAG
from notes import held

with DAG("red"):
    PythonOperator(task_id="by_default", python_callable=held)
    PythonOperator(task_id="by_alias", python_callable=held, executor="fast")
    PythonOperator(task_id="on_global", python_callable=held, executor="LocalExecutor")
    WaitSensor(task_id="deferred", time_to_wait=timedelta(seconds=1), deferrable=True)
