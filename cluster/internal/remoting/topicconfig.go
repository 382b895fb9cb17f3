package remoting

// GetTopicConfig asks a broker of version 5 for one topic's settings.
const GetTopicConfig = 351
