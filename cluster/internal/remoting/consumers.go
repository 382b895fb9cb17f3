package remoting

// The codes of requests about a group's consumers.
const (
	SendMessageBack        = 36
	ResetOffset            = 222
	GetConsumerRunningInfo = 307
	QuerySubscription      = 345
)
