import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Translates between stock's objects and the driver protocol. */
final class Convert {
    private Convert() {
    }

    /** Returns null for null, which stands for no particular queue. */
    static MessageQueue stockQueue(JSONObject queue) {
        if (queue == null) {
            return null;
        }
        return new MessageQueue(queue.getString("topic"), queue.getString("brokerName"), queue.getIntValue("queueId"));
    }

    static Message stockMessage(JSONObject json) {
        Message message = new Message(json.getString("topic"), Base64.getDecoder().decode(json.getString("body")));
        message.setFlag(json.getIntValue("flag"));
        JSONObject properties = json.getJSONObject("properties");
        if (properties != null) {
            properties.forEach((key, value) -> MessageAccessor.putProperty(message, key, (String) value));
        }
        return message;
    }

    static Map<String, Object> queue(MessageQueue queue) {
        return Map.of("topic", queue.getTopic(), "brokerName", queue.getBrokerName(), "queueId", queue.getQueueId());
    }

    static Map<String, Object> queuesOf(String topic, Collection<MessageQueue> queues) {
        return Map.of("queues", queues.stream().filter(q -> q.getTopic().equals(topic)).map(Convert::queue).toList());
    }

    static Map<String, Object> receipt(SendResult result) {
        Map<String, Object> json = new HashMap<>();
        json.put("status", result.getSendStatus().name());
        json.put("uniqueId", result.getMsgId());
        json.put("offsetId", result.getOffsetMsgId());
        json.put("queue", queue(result.getMessageQueue()));
        json.put("offset", result.getQueueOffset());
        json.put("recallHandle", ((JSONObject) JSON.toJSON(result)).get("recallHandle")); // 4.9 has no getter
        return Map.of("receipt", json);
    }

    static List<Map<String, Object>> deliveries(List<MessageExt> messages) {
        return messages == null ? List.of() : messages.stream().map(Convert::delivery).toList();
    }

    /** Takes the code from the innermost cause that has one, since clients wrap the server's refusal. */
    static Map<String, Object> error(Throwable thrown) {
        int code = 0;
        List<String> texts = new ArrayList<>();
        for (Throwable cause = thrown; cause != null; cause = cause.getCause()) {
            texts.add(cause.toString());
            if (cause instanceof MQBrokerException refusal) {
                code = refusal.getResponseCode();
            } else if (cause instanceof MQClientException failure && failure.getResponseCode() > 0) {
                code = failure.getResponseCode();
            }
        }
        return Map.of("code", code, "text", String.join("; caused by ", texts));
    }

    static Map<String, Object> message(Message message) {
        Map<String, Object> json = new HashMap<>();
        json.put("topic", message.getTopic());
        json.put("body", Base64.getEncoder().encodeToString(message.getBody()));
        json.put("flag", message.getFlag());
        json.put("properties", message.getProperties());
        return json;
    }

    private static Map<String, Object> delivery(MessageExt message) {
        Map<String, Object> json = message(message);
        if (message instanceof MessageClientExt pulled) {
            json.put("uniqueId", pulled.getMsgId());
            json.put("offsetId", pulled.getOffsetMsgId());
        } else { // a check-back
            json.put("uniqueId", message.getTransactionId());
            json.put("offsetId", message.getMsgId());
        }
        json.put("brokerName", message.getBrokerName());
        json.put("queueId", message.getQueueId());
        json.put("offset", message.getQueueOffset());
        json.put("logOffset", message.getCommitLogOffset());
        json.put("storeSize", message.getStoreSize());
        json.put("bodyCrc", message.getBodyCRC());
        json.put("bornHost", hostPort(message.getBornHost()));
        json.put("bornTime", message.getBornTimestamp());
        json.put("storeHost", hostPort(message.getStoreHost()));
        json.put("storeTime", message.getStoreTimestamp());
        json.put("reconsumeTimes", message.getReconsumeTimes());
        json.put("receiveTime", System.currentTimeMillis());
        return json;
    }

    private static String hostPort(SocketAddress address) {
        InetSocketAddress inet = (InetSocketAddress) address;
        return inet.getAddress().getHostAddress() + ":" + inet.getPort();
    }
}
