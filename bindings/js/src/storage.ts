// A device's records in IndexedDB. The module cannot wait, so they are read at the start and written behind.
import { RedpollError } from "./errors.js";

const STORE = "records";
// A request to open waits in silence, for example behind one to delete the database that another tab blocks.
const OPEN_TIMEOUT_MS = 30_000;

function outcomeOf<Result>(request: IDBRequest<Result>): Promise<Result> {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(new RedpollError("io", `IndexedDB failed: ${request.error?.message}`));
  });
}

function openDatabase(name: string): Promise<IDBDatabase> {
  return new Promise((resolve, reject) => {
    setTimeout(() => reject(new RedpollError("io", `IndexedDB did not open within ${OPEN_TIMEOUT_MS / 1000} s`)), OPEN_TIMEOUT_MS);
    try {
      const opening = indexedDB.open(name, 1);
      opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
      outcomeOf(opening).then(resolve, reject);
    } catch (error) {
      reject(new RedpollError("unsupported", `this page may not use IndexedDB: ${String(error)}`));
    }
  });
}

async function recordsIn(database: IDBDatabase): Promise<Map<string, Uint8Array | undefined>> {
  const store = database.transaction(STORE).objectStore(STORE);
  const [keys, contents] = await Promise.all([outcomeOf(store.getAllKeys()), outcomeOf<Uint8Array[]>(store.getAll())]);
  return new Map(keys.map((key, index) => [String(key), contents[index]]));
}

export class Records {
  private readonly changed = new Set<string>();

  private constructor(
    private readonly database: IDBDatabase,
    private all: Map<string, Uint8Array | undefined>,
  ) {}

  static async open(name: string): Promise<Records> {
    const database = await openDatabase(name);
    return new Records(database, await recordsIn(database));
  }

  /** For records that other tabs write too: `use` gets the latest, and what it changes is stored before they get their turn. */
  async share<Result>(use: () => Result): Promise<Result> {
    return await navigator.locks.request(this.database.name, async () => {
      this.all = await recordsIn(this.database);
      const result = use();
      await this.flush();
      return result;
    });
  }

  readonly read = (key: string): Uint8Array | undefined => this.all.get(key);

  readonly write = (key: string, content?: Uint8Array): void => {
    this.all.set(key, content);
    this.changed.add(key);
  };

  /** All of the changes, or none. */
  async flush(): Promise<void> {
    if (this.changed.size === 0) return;
    const transaction = this.database.transaction(STORE, "readwrite", { durability: "strict" });
    for (const key of this.changed) {
      const content = this.all.get(key);
      if (content) transaction.objectStore(STORE).put(content, key);
      else transaction.objectStore(STORE).delete(key);
    }
    this.changed.clear();
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(new RedpollError("io", `IndexedDB failed: ${transaction.error?.message}`));
    });
  }
}
