from chat import aggregation, answering, deliveries
from chat.models import Attempt, Buffer, Delivery
from tenants.work.wakeups import task_for

flush_buffer = task_for(Buffer, aggregation.flush_when_due)
run_attempt = task_for(Attempt, answering.run_attempt)
deliver = task_for(Delivery, deliveries.deliver)
