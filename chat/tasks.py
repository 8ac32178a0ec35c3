from chat import aggregation, answering, deliveries
from chat.attachments import tending
from chat.models import Attachment, Attempt, Buffer, Delivery
from tenants.work.wakeups import task_for

flush_buffer = task_for(Buffer, aggregation.flush_when_due)
run_attempt = task_for(Attempt, answering.run_attempt)
deliver = task_for(Delivery, deliveries.deliver)
tend_attachment = task_for(Attachment, tending.tend)
