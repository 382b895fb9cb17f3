package layout

// RetryPrefix starts the name of each topic in which a broker keeps messages for a group's next attempt.
const RetryPrefix = "%RETRY%"

// RetryTopics returns the names of the topics that may hold a group's retries of a topic's messages. The first is for
// pull consumers, and serves all the group's topics. The others are for POP, in its first and second naming.
func RetryTopics(group, topic string) []string {
	return []string{RetryPrefix + group, RetryPrefix + group + "_" + topic, RetryPrefix + group + "+" + topic}
}
