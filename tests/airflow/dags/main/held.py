from datetime import timedelta

from airflow.providers.standard.operators.python import PythonOperator
from airflow.providers.standard.sensors.python import PythonSensor
from airflow.sdk import DAG
from notes import held, poke_and_linger, slow_to_exit

with DAG("held"):
    PythonOperator(task_id="work", python_callable=held)

with DAG("held_with_retry"):
    PythonOperator(task_id="work", python_callable=held, retries=1, retry_delay=timedelta(0))

with DAG("held_on_rare_queue"):
    PythonOperator(task_id="work", python_callable=held, queue="rare")

with DAG("slow_to_exit"):
    PythonOperator(task_id="work", python_callable=slow_to_exit)

with DAG("lingering_sensor"):
    PythonSensor(task_id="work", python_callable=poke_and_linger, mode="reschedule", poke_interval=1)

with DAG("priorities"):
    for name, weight in {"low": -1, "middle": 1, "high": 100}.items():
        PythonOperator(task_id=name, python_callable=held, priority_weight=weight, queue="rare")
