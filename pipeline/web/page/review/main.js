// The review page. Its other modules bind to the markup as they load, so they are imported after it.
import { insertMarkup } from "./layout.js";

await insertMarkup();
await import("./session.js");
