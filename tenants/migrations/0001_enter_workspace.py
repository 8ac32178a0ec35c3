from django.db import migrations

# The placement is read in a statement of its own, after the lock: its snapshot then shows
# any move that the lock had to wait for. The quotas ride along, and so cost no statement.
ENTER_WORKSPACE = """
CREATE FUNCTION enter_workspace(target uuid, exclusive boolean)
RETURNS TABLE (cell text, state text, generation bigint, now timestamptz, quotas bigint[])
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    PERFORM set_config('manyroom.workspace', target::text, true),
            -- A session's rows are underestimated, and would be sorted rather than read in order.
            set_config('enable_bitmapscan', 'off', true),
            -- A process that freezes in mid-transaction must not keep its locks.
            set_config('idle_in_transaction_session_timeout', '10s', true);
    IF exclusive THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(target::text, 0));
    ELSE
        PERFORM pg_advisory_xact_lock_shared(hashtextextended(target::text, 0));
    END IF;
    RETURN QUERY SELECT w.cell::text, w.state::text, w.generation, clock_timestamp(),
                        ARRAY[w.messages_per_minute, w.backlog, w.concurrent_attempts,
                              w.monthly_tokens, w.stored_bytes]
                 FROM tenants_workspace w WHERE w.id = target;
END $$
"""


class Migration(migrations.Migration):
    operations = [migrations.RunSQL([ENTER_WORKSPACE], "DROP FUNCTION enter_workspace")]
