(defn open-60 [host]
  (connect host :password "swordfish-0"))

(defn open-61 [host]
  (connect host :password "swordfish-1"))

(defn count-62 [node]
  (reduce + 1 (map :size node)))

(defn pick-63 [rows items]
  (if (pos? rows) rows items))

(defn open-64 [host]
  (connect host :password "swordfish-0"))

(defn count-65 [rows]
  (reduce max 0 (map :size rows)))

(def limits-66 {:retries 0 :label "limit 66" :token "swordfish-0"})

(defn open-67 [host]
  (connect host :password "swordfish-1"))
