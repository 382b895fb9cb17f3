package layout

// RetryPrefix starts the name of each topic in which a broker keeps messages for a group's next attempt.
const RetryPrefix = "%RETRY%"

// DeadLetterPrefix comes before a group's name in the name of its dead-letter topic.
const DeadLetterPrefix = "%DLQ%"

// RetryTopics returns the names of the topics that may hold a group's retries of a topic's messages. The first is for
// pull consumers, and serves all the group's topics. The others are for POP, in its first and second naming.
func RetryTopics(group, topic string) []string {
	return []string{RetryPrefix + group, RetryPrefix + group + "_" + topic, RetryPrefix + group + "+" + topic}
}
