import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A request to send messages with the official producer. */
final class Producing {
    List<Outgoing> messages = List.of();
    String codec = "ZLIB";
    boolean batch;
    long pauseMillis;

    static final class Outgoing {
        String topic;
        String broker = "broker-a";
        int queue;
        byte[] body;
        List<String> keys;
        String tag;
        Map<String, String> properties = Map.of();
        int delayLevel;
        String transaction;

        Message message() {
            Message message = new Message(topic, body);
            if (keys != null) {
                message.setKeys(keys);
            }
            if (tag != null) {
                message.setTags(tag);
            }
            if (delayLevel > 0) {
                message.setDelayTimeLevel(delayLevel);
            }
            properties.forEach((name, value) -> MessageAccessor.putProperty(message, name, value));
            return message;
        }

        MessageQueue destination() {
            return new MessageQueue(topic, broker, queue);
        }
    }

    static final class Sent {
        String id;
        String uniqKey;
        int queue;
        long offset;
        long ackedMillis = System.currentTimeMillis();
    }

    /** Ends a transaction as its message says, and leaves it open when the broker asks later. */
    private static final class Outcome implements TransactionListener {
        @Override
        public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
            return switch ((String) outcome) {
                case "commit" -> LocalTransactionState.COMMIT_MESSAGE;
                case "rollback" -> LocalTransactionState.ROLLBACK_MESSAGE;
                default -> LocalTransactionState.UNKNOW;
            };
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt message) {
            return LocalTransactionState.UNKNOW;
        }
    }

    private static final Map<String, TransactionMQProducer> PRODUCERS = new HashMap<>();

    List<Sent> run() throws Exception {
        TransactionMQProducer producer = producer();
        List<Sent> sent = new ArrayList<>();
        if (batch) {
            note(producer.send(messages.stream().map(Outgoing::message).toList(), messages.get(0).destination()), sent);
            return sent;
        }
        for (Outgoing m : messages) {
            note(m.transaction == null
                ? producer.send(m.message(), m.destination())
                : producer.sendMessageInTransaction(m.message(), m.transaction), sent);
            Thread.sleep(pauseMillis);
        }
        return sent;
    }

    private TransactionMQProducer producer() throws Exception {
        if (!PRODUCERS.containsKey(codec)) {
            System.setProperty("rocketmq.message.compressType", codec); // the one way that both versions have
            TransactionMQProducer producer = new TransactionMQProducer("driver-" + codec, Driver.signer());
            producer.setTransactionListener(new Outcome());
            producer.setSendMsgTimeout(20_000);
            producer.start();
            PRODUCERS.put(codec, producer);
        }
        return PRODUCERS.get(codec);
    }

    /** Adds one entry for each message of a result, which for a batch lists the ids with commas. */
    private static void note(SendResult result, List<Sent> sent) {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IllegalStateException(result.toString());
        }
        String[] keys = result.getMsgId().split(",");
        for (int i = 0; i < keys.length; i++) {
            Sent one = new Sent();
            one.id = result.getOffsetMsgId() == null ? null : result.getOffsetMsgId().split(",")[i];
            one.uniqKey = keys[i];
            one.queue = result.getMessageQueue().getQueueId();
            one.offset = result.getQueueOffset() + i;
            sent.add(one);
        }
    }
}
