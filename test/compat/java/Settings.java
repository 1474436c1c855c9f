import com.alibaba.fastjson.JSONObject;
import java.util.Objects;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.remoting.RPCHook;

/** Reads the options that several roles share. */
final class Settings {
    /** Generous, because tests share few cores with their servers. */
    static final int TIMEOUT_MILLIS = 10_000;

    private static final int SHORT_PERIOD_MILLIS = 1000;

    private Settings() {
    }

    /** Gives a client its own connections, by a name of its own, and shortens its timers. */
    @SuppressWarnings("deprecation") // 5.x's other kind of namespace needs a proxy
    static void apply(ClientConfig client, String name, JSONObject options) {
        client.setNamesrvAddr(options.getString("nameServers"));
        client.setInstanceName(name);
        client.setNamespace(options.getString("namespace"));
        client.setVipChannelEnabled(options.getBooleanValue("vipChannel"));
        client.setUseTLS(options.getBooleanValue("tls"));
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        if (!options.getBooleanValue("defaultTimers")) {
            client.setPollNameServerInterval(SHORT_PERIOD_MILLIS);
            client.setHeartbeatBrokerInterval(SHORT_PERIOD_MILLIS);
            client.setPersistConsumerOffsetInterval(SHORT_PERIOD_MILLIS);
        }
    }

    /** Returns the hook that signs a client's requests, or null if it has no key. */
    static RPCHook signer(JSONObject options) {
        if (!options.containsKey("accessKey")) {
            return null;
        }
        var keys = new SessionCredentials(options.getString("accessKey"), options.getString("secretKey"));
        return new AclClientRPCHook(keys);
    }

    static MessageSelector selector(JSONObject options) {
        if (options.containsKey("sql")) {
            return MessageSelector.bySql(options.getString("sql"));
        }
        return MessageSelector.byTag(Objects.requireNonNullElse(options.getString("tags"), "*"));
    }

    static ConsumeFromWhere startPoint(JSONObject options) {
        return switch (Objects.requireNonNullElse(options.getString("from"), "first")) {
            case "last" -> ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET;
            case "timestamp" -> ConsumeFromWhere.CONSUME_FROM_TIMESTAMP;
            default -> ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET;
        };
    }

    static String startTime(JSONObject options) {
        return UtilAll.timeMillisToHumanString3(options.getLongValue("fromTime"));
    }

    /** Picks from the constants of MessageModel, whose package differs between versions. */
    static <M extends Enum<M>> M model(M current, JSONObject options) {
        String name = options.getBooleanValue("broadcast") ? "BROADCASTING" : "CLUSTERING";
        return Enum.valueOf(current.getDeclaringClass(), name);
    }
}
