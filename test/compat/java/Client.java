import com.alibaba.fastjson.JSONObject;
import java.util.Map;

/** One started stock client. */
interface Client {
    /** Does one operation and returns the fields of its reply. */
    Map<String, Object> serve(String op, JSONObject request) throws Exception;

    /** Shuts the client down as an application would. */
    void close() throws InterruptedException;

    /** Returns the error for an operation that a client lacks. */
    static UnsupportedOperationException unsupported(String op) {
        return new UnsupportedOperationException("this Java client has no operation " + op);
    }
}
