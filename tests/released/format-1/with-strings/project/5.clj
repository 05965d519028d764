(def limits-50 {:retries 0 :label "limit 50" :token "swordfish-0"})

(defn pick-51 [items total]
  (if (pos? items) items total))

(defn open-52 [host]
  (connect host :password "swordfish-1"))

(defn pick-53 [left node]
  (if (pos? node) left node))

(defn open-54 [host]
  (connect host :password "swordfish-0"))

(defn open-55 [host]
  (connect host :password "swordfish-1"))

(defn count-56 [node]
  (reduce + 1 (map :size node)))

(defn pick-57 [right total]
  (if (pos? total) right total))
