// Package sweep overwrites the records of deleted messages, and frees their disk space wherever they lie in the log.
//
// The log stays one that RocketMQ can read. A stretch of dead records becomes hollow padding, or a blank if it ends
// its segment. A broker numbers a queue's records by counting them, so a message in a gap leaves a placeholder,
// and so do the last ones of a queue's front. Its earlier entries become fillers.
//
// A deletion tells the [Ledger] where to look, which makes the work follow what is dead. The [Sweeper] goes through
// those ranges in log order, so that what is left of a queue's front never has a hole. Each batch takes four steps:
//
//  1. Read the records, and choose by the table which are dead. That gives a plan.
//  2. Make the fillers durable, and add the plan's stretches to the map of freed space.
//  3. Save the plan in the log's directory. No write there is atomic, so a start redoes it, and a broker refuses to load.
//  4. Overwrite the stretches and the placeholders' entries, sync them, and remove the plan.
//
// Nothing past the last checkpoint is swept, since recovery starts there and must find a record.
package sweep
