import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONArray;
import com.alibaba.fastjson.serializer.SerializerFeature;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Calls the library on which the dashboard and the exporter are built. */
final class AdminLibrary {
    private static final long TIMEOUT_MILLIS = 20_000;
    private static final Map<String, DefaultMQAdminExt> ADMINS = new HashMap<>();

    private AdminLibrary() {
    }

    /** Returns, as JSON, what the library made of the servers' answers. */
    static String call(String name, JSONArray args) throws Exception {
        DefaultMQAdminExt admin = connect(System.getProperty("rocketmq.namesrv.addr"));
        Object result = switch (name) {
            case "exporterFigures" ->
                ExporterFigures.parse(admin.fetchBrokerRuntimeStats(args.getString(0)).getTable());
            // The dashboard, too, reaches below the admin class for this one.
            case "getSystemTopicList" -> MQClientManager.getInstance().getOrCreateMQClientInstance(admin)
                    .getMQClientAPIImpl().getSystemTopicList(TIMEOUT_MILLIS);
            default -> invoke(admin, name, args);
        };
        return JSON.toJSONString(result, SerializerFeature.DisableCircularReferenceDetect);
    }

    private static DefaultMQAdminExt connect(String nameServers) throws Exception {
        if (!ADMINS.containsKey(nameServers)) {
            DefaultMQAdminExt admin = new DefaultMQAdminExt(TIMEOUT_MILLIS);
            admin.setNamesrvAddr(nameServers);
            admin.setInstanceName("library-" + ADMINS.size());
            admin.start();
            ADMINS.put(nameServers, admin);
        }
        return ADMINS.get(nameServers);
    }

    private static Object invoke(DefaultMQAdminExt admin, String name, JSONArray args) throws Exception {
        var methods = Arrays.stream(DefaultMQAdminExt.class.getMethods())
                .filter(method -> method.getName().equals(name) && method.getParameterCount() == args.size()).toList();
        if (methods.size() != 1) {
            throw new IllegalArgumentException("want one method " + name + " for " + args + ", have " + methods);
        }
        Method method = methods.get(0);
        Object[] values = new Object[args.size()];
        Arrays.setAll(values,
                i -> JSON.parseObject(JSON.toJSONString(args.get(i)), method.getGenericParameterTypes()[i]));
        return method.invoke(admin, values);
    }
}
