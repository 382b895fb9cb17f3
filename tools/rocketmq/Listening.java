import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** A request to a group's push consumer, which starts at the first and stays online until one says to stop. */
final class Listening {
    String group;
    String topic;
    String namesrv;
    int await;
    boolean stop;

    private record Listener(DefaultMQPushConsumer consumer, BlockingQueue<Consuming.Received> received) {}

    private static final Map<String, Listener> ONLINE = new HashMap<>();

    /** Returns what has come since the last request, once that is as many messages as were awaited. */
    List<Consuming.Received> run() throws Exception {
        if (!ONLINE.containsKey(group)) {
            ONLINE.put(group, start());
        }
        Listener listener = ONLINE.get(group);
        List<Consuming.Received> received = new ArrayList<>();
        while (received.size() < await) {
            Consuming.Received next = listener.received.poll(30, TimeUnit.SECONDS);
            if (next == null) {
                throw new IllegalStateException("only " + received.size() + " of " + await + " messages came");
            }
            received.add(next);
        }
        if (stop) {
            ONLINE.remove(group).consumer.shutdown();
        }
        listener.received.drainTo(received);
        return received;
    }

    private Listener start() throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group, Driver.signer(), new AllocateMessageQueueAveragely());
        BlockingQueue<Consuming.Received> received = new LinkedBlockingQueue<>();
        if (namesrv != null) {
            consumer.setNamesrvAddr(namesrv);
        }
        consumer.setInstanceName("listening-" + group);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAwaitTerminationMillisWhenShutdown(5000); // so that the last offsets count what was received
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(m -> received.add(new Consuming.Received(m, context.getMessageQueue())));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return new Listener(consumer, received);
    }
}
