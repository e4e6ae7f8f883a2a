-- name: forwarded_to
SELECT delivery_id, arraySort(groupUniqArray(queue)) AS queues
FROM delivery_events
WHERE delivery_id IN {ids:Array(String)} AND type = 'Forwarded'
GROUP BY delivery_id
