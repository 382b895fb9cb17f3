import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A request to a group's push consumer, which starts at the first and stays online until one says to stop. */
final class Listening {
    String group;
    String topic;
    String namesrv;
    int await;
    boolean stop;
    boolean pop;
    boolean orderly;
    /** The body of a message that the consumer does not finish until a request has release. */
    String hold;
    boolean release;

    private record Listener(DefaultMQPushConsumer consumer, BlockingQueue<Consuming.Received> received, CountDownLatch released) {}

    private static final Map<String, Listener> ONLINE = new HashMap<>();

    /** Returns what has come since the last request, once that is as many messages as were awaited. */
    List<Consuming.Received> run() throws Exception {
        if (!ONLINE.containsKey(group)) {
            ONLINE.put(group, start());
        }
        Listener listener = ONLINE.get(group);
        if (release || stop) {
            listener.released.countDown();
        }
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
        if (pop) { // version 4 lacks the method
            DefaultMQPushConsumer.class.getMethod("setClientRebalance", boolean.class).invoke(consumer, false);
        }
        Listener listener = new Listener(consumer, received, new CountDownLatch(1));
        if (orderly) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
                handle(listener, messages, context.getMessageQueue());
                return ConsumeOrderlyStatus.SUCCESS;
            });
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                handle(listener, messages, context.getMessageQueue());
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
        }
        consumer.start();
        return listener;
    }

    private void handle(Listener listener, List<MessageExt> messages, MessageQueue from) {
        for (MessageExt m : messages) {
            listener.received.add(new Consuming.Received(m, from));
            if (new String(m.getBody(), StandardCharsets.UTF_8).equals(hold)) {
                try {
                    listener.released.await();
                } catch (InterruptedException e) {
                    Thread.currentThread().interrupt();
                }
            }
        }
    }
}
